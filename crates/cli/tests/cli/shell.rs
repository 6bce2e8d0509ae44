//! The shell, on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::{ptr, thread};

use parking_lot::Mutex;

use crate::sandbox::{Sandbox, eventually};
use crate::serve::Serving;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";
/// The line editor turns on bracketed paste each time that it starts to read.
const READING: &str = "\x1b[?2004h";

struct Shell {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen earlier expectations have passed.
    seen: usize,
}

impl Shell {
    fn open(sandbox: &Sandbox) -> Self {
        Self::of(sandbox.command(&["sql"]))
    }

    fn of(mut command: Command) -> Self {
        let keyboard = attach_terminal(command.env("TERM", "xterm"));
        let child = command.spawn().unwrap();
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().extend_from_slice(&buffer[..count]);
            }
        });
        Self { child, keyboard, screen, seen: 0 }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types at the next prompt.
    #[track_caller]
    fn enter(&mut self, keys: &str) -> &mut Self {
        self.shows(READING).press(keys)
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        let find =
            || self.screen.lock()[self.seen..].windows(text.len()).position(|part| part == text.as_bytes());
        assert!(
            eventually(|| find().is_some()),
            "expected {text:?} in:\n{}",
            String::from_utf8_lossy(&self.screen.lock()[self.seen..]).replace('\x1b', "␛")
        );
        self.seen += find().unwrap() + text.len();
        self
    }

    #[track_caller]
    fn leaves_on(&mut self, keys: &str) {
        self.enter(keys);
        assert!(eventually(|| self.child.try_wait().unwrap().is_some()));
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Gives the command a new terminal as its controlling one, and returns the user's end of it.
#[expect(unsafe_code, reason = "the standard library has no pseudo-terminals")]
fn attach_terminal(command: &mut Command) -> File {
    let (mut user, mut program) = (0, 0);
    let mut size = libc::winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are to live locals or null, and nothing else owns the two new descriptors.
    let (user, program) = unsafe {
        assert_eq!(
            libc::openpty(&mut user, &mut program, ptr::null_mut(), ptr::null_mut(), &raw mut size),
            0
        );
        (File::from_raw_fd(user), OwnedFd::from_raw_fd(program))
    };
    command.stdin(program.try_clone().unwrap()).stdout(program.try_clone().unwrap());
    command.stderr(program.try_clone().unwrap());
    // SAFETY: both calls are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            let failed = libc::setsid() < 0 || libc::ioctl(0, libc::TIOCSCTTY as _, 0) < 0;
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        });
    }
    // Unlike the originals, clones are closed on exec.
    user.try_clone().unwrap()
}

#[test]
fn a_statement_spans_lines_and_an_error_keeps_the_shell() {
    let sandbox = Sandbox::new();
    let mut shell = Shell::open(&sandbox);
    shell.enter("SELECT length('a;\rb')\r* 11 AS n;\r").shows("| 44 |");
    shell.enter("SELECT * FROM absent;\r").shows("error: ");
    shell.enter("help\r").shows("Ctrl-D");
    shell.enter("CREATE DATABASE shop; USE shop;\r").shows(READING).shows("vatn:shop> ");
    shell.press("\r").leaves_on("quit\r");
}

#[test]
fn apply_asks_after_it_has_shown_the_plan() {
    let sandbox = Sandbox::new();
    sandbox.write("defs/a.sql", "CREATE TABLE trips (id INT);");
    for (answer, ending, tables) in [("n\n", "nothing was applied", "0"), ("y\n", "Applied", "1")] {
        let mut shell = Shell::of(sandbox.command(&["apply", "defs"]));
        shell.shows("default.trips").shows("[y/N]").press(answer).shows(ending);
        assert_eq!(sandbox.rows("SELECT count(*) FROM system.tables"), [tables]);
    }
}

#[test]
fn tab_completes_keywords_new_tables_and_their_columns() {
    let sandbox = Sandbox::new();
    let mut shell = Shell::open(&sandbox);
    shell.enter("CREATE TABLE zeppelins AS SELECT 6 * 7 AS zenith_height;\r");
    shell.enter("selec\t z.zenith_h\t FROM default.zepp\t z;\r").shows("42 |");
    shell.leaves_on(CTRL_D);
}

#[test]
fn history_outlives_the_shell_and_stays_out_of_the_lake() {
    let sandbox = Sandbox::new();
    Shell::open(&sandbox).enter("SELECT 6 *\r7 AS n;\r").shows("| 42 |").leaves_on("exit;\r");
    Shell::open(&sandbox).enter(UP).shows("7 AS n;").press("\r").shows("| 42 |").leaves_on(CTRL_D);
    assert!(fs::read_to_string(sandbox.path("home/.local/state/vatn/history")).unwrap().contains("SELECT 6"));
    assert!(!sandbox.path("lake").exists());
}

#[test]
fn ctrl_c_clears_the_line_or_cancels_the_query_and_keeps_the_shell() {
    let sandbox = Sandbox::new();
    let mut shell = Shell::open(&sandbox);
    shell.enter("not SQL\r").shows("end the statement with ;").press(CTRL_C);
    for _ in 0..2 {
        shell.enter(
            "SELECT max(value % 7) FROM generate_series(1, 1000000000000000); CREATE TABLE t (a INT);\r",
        );
        // The spinner's clock shows that the query is running.
        shell.shows(" 1s").press(CTRL_C).shows("cancelled");
    }
    shell.enter("SELECT 6 * 7 AS n;\r").shows("| 42 |").leaves_on(CTRL_D);
    assert!(!sandbox.path("lake").exists());
}

#[test]
fn the_shell_on_a_server_completes_cancels_and_keeps_its_transaction_but_no_password() {
    let sandbox = Sandbox::new();
    let server = Serving::start(&sandbox, &[]);
    let mut shell = Shell::of(server.command(&["sql"]));
    shell.enter("CREATE USER ana PASSWORD 'correct horse';\r");
    shell.enter("CREATE TABLE zeppelins (a INT); BEGIN;\r").shows(READING).shows("vatn:default*> ");
    shell.press("INSERT INTO zepp\t VALUES (42);\r");
    shell.enter(&format!("{};\r", crate::http::ENDLESS)).shows(" 1s").press(CTRL_C).shows("cancelled");
    shell.enter("COMMIT;\r").leaves_on(CTRL_D);
    assert_eq!(server.csv("SELECT * FROM zeppelins"), "a\n42\n");
    let history = fs::read_to_string(sandbox.path("home/.local/state/vatn/history")).unwrap();
    assert!(history.contains("COMMIT") && !history.contains("horse"), "{history}");
}
