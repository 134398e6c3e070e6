//! Running the `weir` program.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

pub fn command(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command
        .args(args)
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The status, standard output and standard error of one run.
pub fn weir(folder: &Path, args: &[&str], input: &str) -> (i32, String, String) {
    let mut child = command(folder, args).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// What statements print as CSV, with `lake` for a warehouse. They must succeed in silence.
pub fn csv(folder: &Path, script: &str) -> String {
    let (status, output, errors) =
        weir(folder, &["--warehouse", "lake", "--format", "csv"], script);
    assert_eq!((status, &*errors), (0, ""), "{script}");
    output
}
