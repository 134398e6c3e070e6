//! The shell on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Child;

use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::support::program::{command, csv};

const WIDTH: u16 = 80;
const ENDLESS: &str = "INSERT INTO t SELECT value FROM range(1000000000000)";

struct Terminal {
    child: Child,
    keys: File,
    unread: Vec<u8>,
}

impl Terminal {
    fn start(folder: &Path, args: &[&str]) -> Self {
        let ends =
            openpty(&Winsize { ws_row: 24, ws_col: WIDTH, ws_xpixel: 0, ws_ypixel: 0 }, None)
                .unwrap();
        let end = || ends.slave.try_clone().unwrap();
        let mut command = command(folder, &[&["--warehouse", "lake"], args].concat());
        command
            .env("TERM", "xterm")
            .env("WEIR_HISTORY", "history")
            .stdin(end())
            .stdout(end())
            .stderr(end());
        Self { child: command.spawn().unwrap(), keys: ends.master.into(), unread: vec![] }
    }

    /// Waits for some text, and returns all that has been shown up to its end.
    fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|own| own == text.as_bytes())
            {
                return String::from_utf8(self.unread.drain(..at + text.len()).collect()).unwrap();
            }
            let is_ready =
                poll(&mut [PollFd::new(self.keys.as_fd(), PollFlags::POLLIN)], 60_000_u16).unwrap()
                    > 0;
            let mut bytes = [0; 4096];
            let count = if is_ready { self.keys.read(&mut bytes).unwrap_or(0) } else { 0 };
            let is_lost = count == 0 || self.unread.len() > 100_000;
            assert!(!is_lost, "no {text:?} in {}", String::from_utf8_lossy(&self.unread));
            self.unread.extend(&bytes[..count]);
        }
    }

    /// Types at the next prompt.
    fn enter(&mut self, keys: &str) -> &mut Self {
        self.expect("\x1b[?2004h");
        self.expect("weir> ");
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Sends what Ctrl-C does to a program that this terminal controls, if it is in that mode.
    fn interrupt(&mut self) {
        assert!(tcgetattr(&self.keys).unwrap().local_flags.contains(LocalFlags::ISIG));
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT).unwrap();
    }

    fn leave(mut self, keys: &str) {
        self.enter(keys);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn the_prompt_edits_completes_times_and_remembers() {
    let folder = TempDir::new().unwrap();
    csv(folder.path(), "CREATE TABLE orders AS SELECT 41 AS quantity");
    std::fs::write(folder.path().join("returns.csv"), "n\n73\n").unwrap();
    let mut terminal = Terminal::start(folder.path(), &[]);
    terminal.enter("SELE\t 1 + orders.quan\t\rFROM orde\t;\r").expect(" 42 |");
    terminal.expect("1 row in ");
    terminal.enter("SELECT live_rows + 99 FROM lake_hea\t('orde\t');\r").expect(" 100 |");
    terminal.enter("SELECT * FROM 'retu\t';\r").expect(" 73 |");
    terminal.enter("SELECT nothing;\r").expect("^^^^^^^");
    terminal.enter("SELECT 1;\rSELECT 200 + 2;\r").expect(" 202 |");
    terminal.enter("help\r").expect(".timer on|off");
    terminal.enter(".tables\r").expect("| orders |");
    terminal.enter("CREATE TABLE k LOCATION 'k' OPTIONS ('key' 'hush');\r").expect("Error");
    terminal.enter("DROP TABLE orders;\r").expect("lake/orders. UNDROP TABLE brings it back");
    terminal.enter("SELECT 6 *\r7;\r").expect(" 42 |");
    terminal.leave("\x04");

    assert!(!std::fs::read_to_string(folder.path().join("history")).unwrap().contains("hush"));
    let mut terminal = Terminal::start(folder.path(), &[]);
    // Ctrl-P recalls both lines, and the 7 becomes an 8.
    terminal.enter("\x10\x7f\x7f8;\r").expect(" 48 |");
    terminal.leave(".quit\r");
}

#[test]
fn progress_is_shown_and_ctrl_c_cancels_only_the_statement() {
    let folder = TempDir::new().unwrap();
    csv(folder.path(), "CREATE TABLE t (x BIGINT)");
    let mut terminal = Terminal::start(folder.path(), &["--memory-limit", "8MiB"]);
    for _ in 0..2 {
        terminal.enter(&format!("{ENDLESS}; DROP TABLE t;\r")).expect(" rows | memory ");
        terminal.expect(" | spilled 0 B | ");
        terminal.interrupt();
        terminal.expect("cancelled");
    }
    terminal.enter(&format!("{ENDLESS} ORDER BY value % 7;\r")).expect(" | spilled ");
    while terminal.expect("| memory").contains("spilled 0 B") {}
    terminal.interrupt();
    terminal.enter("SELECT 'half a statement\x03");
    terminal.enter("SELECT count(*) + 500 FROM t;\r").expect(" 500 |");
    terminal.leave("\x04");
}

#[test]
fn a_load_has_a_bar() {
    let folder = TempDir::new().unwrap();
    // Seconds of work for the quickest build, in little space.
    std::fs::write(
        folder.path().join("0.csv"),
        "day\n".to_owned() + &"31 Jan 2025\n".repeat(100_000),
    )
    .unwrap();
    (1..1000).for_each(|n| {
        std::fs::hard_link(folder.path().join("0.csv"), folder.path().join(format!("{n}.csv")))
            .unwrap()
    });
    let mut terminal =
        Terminal::start(folder.path(), &["-c", "CREATE TABLE t AS SELECT * FROM '*.csv'"]);
    terminal.expect("survey [");
    assert!(terminal.expect("/1000 files | memory").contains("% "));
    terminal.interrupt();
    assert_eq!(terminal.child.wait().unwrap().code(), Some(130));
    assert!(!folder.path().join("lake").exists());
}

#[test]
fn wide_and_long_results_fit() {
    let folder = TempDir::new().unwrap();
    let mut terminal = Terminal::start(folder.path(), &["--max-rows", "5"]);
    let mut lines = |keys: &str| {
        terminal.enter(keys).expect("\x1b[?2004l");
        let text = terminal.expect(" in ");
        let lines = Vec::from_iter(
            text.lines().map(|line| console::strip_ansi_codes(line).trim().to_owned()),
        );
        assert!(
            lines.iter().all(|line| console::measure_text_width(line) <= WIDTH.into()),
            "{text}"
        );
        lines.join("\n")
    };
    let long =
        lines("SELECT value, repeat('長', 99) AS a, chr(27) AS b FROM range(1000000000000);\r");
    assert!(
        long.matches("長…").count() == 5 && long.contains(r"\u{1b}") && long.contains("more rows"),
        "{long}"
    );
    let columns =
        Vec::from_iter((0..9).map(|at| format!("value + 1000000000000000 AS c{at}"))).join(",");
    let wide = lines(&format!("SELECT {columns} FROM range(2);\r"));
    assert!(wide.contains("| 1000000000000001 |") && wide.contains("5 more columns"), "{wide}");
    assert!(lines(&format!("SELECT {columns} FROM range(1);\r")).contains("c8 | 1000000000000000"));
}
