//! Builds the console with npm, and lists its files for the binary to embed.
//!
//! npm works on a copy under `OUT_DIR`, so that the source tree stays as it is. `VATN_CONSOLE_DIST` names a
//! folder of files that are built already, and if it is empty the binary has no console.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, io};

const PREBUILT: &str = "VATN_CONSOLE_DIST";
const LOCK: &str = "package-lock.json";
/// What the built files depend on, in `console/`.
const SOURCES: [&str; 7] =
    [LOCK, "package.json", "index.html", "vite.config.ts", "tsconfig.json", "public", "src"];
const OLDEST_NODE: (u32, u32) = (20, 19);

fn main() -> ExitCode {
    let Err(error) = embed() else { return ExitCode::SUCCESS };
    eprintln!("cannot build the console: {error}\nset {PREBUILT} to nothing to build vatn without it");
    ExitCode::FAILURE
}

fn embed() -> io::Result<()> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from).ok_or(io::ErrorKind::NotFound);
    let (out, sources) = (folder("OUT_DIR")?, folder("CARGO_MANIFEST_DIR")?.join("../../console"));
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let built = match env::var_os(PREBUILT) {
        Some(folder) if folder.is_empty() => None,
        Some(folder) => {
            println!("cargo::rerun-if-changed={}", folder.display());
            Some(fs::canonicalize(folder)?)
        }
        None => build(&sources, &out.join("console"))?,
    };
    let mut list = String::new();
    if let Some(built) = built {
        for name in files_in(&built, Path::new(""))? {
            let _ = writeln!(list, "({name:?}, include_bytes!({:?})),", built.join(&name));
        }
    }
    fs::write(out.join("console.rs"), format!("&[{list}]"))
}

/// The folder of the built files, unless this machine cannot build them.
fn build(sources: &Path, work: &Path) -> io::Result<Option<PathBuf>> {
    let present = Vec::from_iter(SOURCES.into_iter().filter(|name| sources.join(name).exists()));
    for name in &present {
        println!("cargo::rerun-if-changed={}", sources.join(name).display());
    }
    if !has_tools() {
        let (major, minor) = OLDEST_NODE;
        println!("cargo::rerun-if-env-changed=PATH");
        println!(
            "cargo::warning=vatn is built without its console, which needs npm and Node.js {major}.{minor} or later"
        );
        return Ok(None);
    }
    for name in present {
        if work.join(name).is_dir() {
            fs::remove_dir_all(work.join(name))?;
        }
        for file in files_in(sources, Path::new(name))? {
            fs::create_dir_all(work.join(&file).parent().unwrap_or(work))?;
            fs::copy(sources.join(&file), work.join(&file))?;
        }
    }
    let (lock, installed) = (fs::read(work.join(LOCK))?, work.join("node_modules/.installed-lock"));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(work, &["ci", "--omit=dev", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"])?;
        fs::write(installed, lock)?;
    }
    npm(work, &["run", "build"])?;
    Ok(Some(work.join("dist")))
}

fn has_tools() -> bool {
    let version = |program| {
        let printed = String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()?;
        let mut numbers = printed.trim_start_matches('v').split('.').map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    version("npm").is_some() && version("node") >= Some(OLDEST_NODE)
}

fn npm(folder: &Path, arguments: &[&str]) -> io::Result<()> {
    // Cargo reads standard output as instructions.
    let ended = Command::new("npm")
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status()?;
    if ended.success() {
        Ok(())
    } else {
        Err(io::Error::other(format!("npm {} failed", arguments.join(" "))))
    }
}

/// The files at or under `path`, in order, as paths from `root`.
fn files_in(root: &Path, path: &Path) -> io::Result<Vec<PathBuf>> {
    if !root.join(path).is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(root.join(path))? {
        files.extend(files_in(root, &path.join(entry?.file_name()))?);
    }
    files.sort();
    Ok(files)
}
