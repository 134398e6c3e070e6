//! Reading the statements of a command, a file or standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::args::Script;
use super::failure::Failure;
use super::script::{Splitter, Statement};

/// Takes a statement, the file that it is from, and whether it is known to be its script's last.
type Each<'a> = &'a mut dyn FnMut(&Statement, Option<&str>, bool) -> Result<(), Failure>;

pub(super) struct ScriptInput<'a> {
    /// What messages call it.
    name: String,
    is_named_file: bool,
    source: Source<'a>,
}

enum Source<'a> {
    Text(&'a str),
    /// A regular file, and where in it the script starts.
    File(File, u64),
    Pipe(Box<dyn Read>),
}

impl Source<'_> {
    fn of(mut file: File) -> io::Result<Self> {
        Ok(match file.metadata()?.is_file() {
            true => file.stream_position().map(|start| Self::File(file, start))?,
            false => Self::Pipe(Box::new(file)),
        })
    }
}

impl<'a> ScriptInput<'a> {
    pub(super) fn open(script: &'a Script) -> Result<Self, Failure> {
        Ok(match script {
            Script::Text(text) => Self {
                name: "the command".into(),
                is_named_file: false,
                source: Source::Text(text),
            },
            Script::File(path) => {
                let name = path.display().to_string();
                let source = File::open(path).and_then(Source::of).map_err(Failure::io(&name))?;
                Self { name, is_named_file: true, source }
            }
        })
    }

    pub(super) fn standard() -> Self {
        #[cfg(unix)]
        let file = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned().map(File::from);
        #[cfg(not(unix))]
        let file = Err(io::ErrorKind::Unsupported.into());
        let source =
            file.and_then(Source::of).unwrap_or_else(|_| Source::Pipe(Box::new(io::stdin())));
        Self { name: "standard input".into(), is_named_file: false, source }
    }

    /// Whether it can be read twice, and with no wait.
    pub(super) fn can_rewind(&self) -> bool {
        !matches!(self.source, Source::Pipe(_))
    }

    /// Gives `each` the statements as they are read. At most `max_text` is read in search of one's end.
    pub(super) fn for_each_statement(
        &mut self,
        max_text: usize,
        each: Each,
    ) -> Result<(), Failure> {
        let (may_look_ahead, name) = (self.can_rewind(), &self.name);
        let (file, failed) =
            (self.is_named_file.then_some(&**name), |error| Failure::Io(name.clone(), error));
        let mut input: Box<dyn BufRead> = match &mut self.source {
            Source::Text(text) => Box::new(text.as_bytes()),
            Source::File(file, start) => {
                file.seek(SeekFrom::Start(*start)).map_err(failed)?;
                Box::new(BufReader::new(file))
            }
            Source::Pipe(pipe) => Box::new(BufReader::new(pipe)),
        };
        let mut splitter = Splitter::default();
        let mut read_line = |pending: usize| {
            let (mut line, room) = (vec![], max_text.saturating_sub(pending));
            input.by_ref().take(room as u64 + 1).read_until(b'\n', &mut line).map_err(failed)?;
            if line.len() > room {
                return Err(Failure::TooLong(name.clone(), max_text));
            }
            let is_end =
                may_look_ahead && input.fill_buf().map_err(failed)?.trim_ascii().is_empty();
            Ok((String::from_utf8(line).map_err(io::Error::other).map_err(failed)?, is_end))
        };
        let (line, mut is_end) = read_line(0)?;
        let mut line = line.trim_start_matches('\u{feff}').to_owned();
        if !line.contains('\n') && line.ends_with('\r') {
            // Its lines end in bare carriage returns, so its first comment would never end.
            line = line.replace('\r', "\n");
        }
        while !line.is_empty() {
            let mut statements = splitter.push(&line);
            let last = statements.pop_if(|_| is_end && !splitter.is_in_statement());
            statements.iter().try_for_each(|statement| each(statement, file, false))?;
            last.map_or(Ok(()), |statement| each(&statement, file, true))?;
            (line, is_end) = read_line(splitter.len())?;
        }
        splitter.finish().map_or(Ok(()), |statement| each(&statement, file, may_look_ahead))
    }
}
