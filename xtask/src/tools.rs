//! The pinned tools, and the cache outside the checkout that holds one folder for each.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::process::{command, run};
use crate::workspace::path_from_env;

#[derive(Clone, Copy)]
pub struct Tool {
    /// Its folder in the cache, and what the Python code asks for.
    name: &'static str,
    installer: Installer,
    /// What to install, one package a line, as the installer spells it.
    pins: &'static str,
}

pub const PYTHON: Tool =
    Tool { name: "python", installer: Installer::Pip, pins: include_str!("../requirements.txt") };

pub const SPARK_JARS: Tool = Tool {
    name: "jars",
    installer: Installer::Maven,
    pins: "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0\n\
           org.apache.iceberg:iceberg-aws-bundle:1.12.0",
};

const TOOLS: &[Tool] = &[
    PYTHON,
    SPARK_JARS,
    Tool { name: "dbt", installer: Installer::Pip, pins: include_str!("../dbt-requirements.txt") },
    Tool { name: "openapi", installer: Installer::Pip, pins: include_str!("../openapi-requirements.txt") },
    Tool { name: "minio", installer: Installer::Conda, pins: "minio-server=2025.01.20.14.49.07" },
    Tool { name: "postgresql", installer: Installer::Conda, pins: "postgresql=18.6" },
    Tool { name: "mysql", installer: Installer::Conda, pins: "mysql-server=8.4.2" },
    Tool { name: "mongodb", installer: Installer::Conda, pins: "mongodb=8.0.23" },
    Tool { name: "trino", installer: Installer::Conda, pins: "trino-server=434" },
    Tool {
        name: "kubernetes",
        installer: Installer::Conda,
        pins: "kubernetes-server=1.34.3\nkubernetes-client=1.34.3\netcd=3.4.16\nkubernetes-helm=4.2.0",
    },
    Tool { name: "compose", installer: Installer::Conda, pins: "docker-compose=5.5.1" },
    Tool { name: "prometheus", installer: Installer::Conda, pins: "prometheus=2.34.0" },
    Tool { name: "azurite", installer: Installer::Npm, pins: "azurite@3.35.0" },
    Tool { name: "jdbc", installer: Installer::Maven, pins: "org.postgresql:postgresql:42.7.15" },
    Tool {
        name: "openlineage",
        installer: Installer::Maven,
        pins: "io.openlineage:openlineage-spark_2.13:1.53.0",
    },
    Tool { name: "delta-spark", installer: Installer::Maven, pins: "io.delta:delta-spark_4.1_2.13:4.4.1" },
    Tool { name: "flink", installer: Installer::Maven, pins: include_str!("../jars/flink.txt") },
    Tool { name: "hadoop", installer: Installer::Maven, pins: include_str!("../jars/hadoop.txt") },
    Tool { name: "kafka", installer: Installer::Maven, pins: include_str!("../jars/kafka.txt") },
    Tool { name: "kit", installer: Installer::Maven, pins: include_str!("../jars/kit.txt") },
];

impl Tool {
    pub fn named(name: &str) -> Result<Self> {
        TOOLS.iter().copied().find(|tool| tool.name == name).with_context(|| {
            let names: Vec<_> = TOOLS.iter().map(|tool| tool.name).collect();
            format!("{name} is not a tool; the tools are {}", names.join(", "))
        })
    }

    fn install(self, folder: &Path) -> Result<()> {
        let packages = self.pins.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        match self.installer {
            Installer::Pip => {
                run(command("python3").args(["-m", "venv"]).arg(folder))?;
                run(command(folder.join("bin/pip"))
                    .args(["install", "--quiet", "--disable-pip-version-check", "--no-compile"])
                    .args(packages))
            }
            Installer::Maven => {
                fs::create_dir_all(folder)?;
                fs::write(folder.join("pom.xml"), pom(packages)?)?;
                run(command("mvn")
                    .current_dir(folder)
                    .args(["--quiet", "--batch-mode", "dependency:copy-dependencies"])
                    .args(["-DincludeScope=runtime", "-DoutputDirectory=."]))
            }
            Installer::Conda => run(command("micromamba")
                .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"])
                .arg("--prefix")
                .arg(folder)
                .args(packages)),
            Installer::Npm => run(command("npm")
                .args(["install", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"])
                .arg("--prefix")
                .arg(folder)
                .args(packages)),
        }
    }
}

#[derive(Clone, Copy)]
enum Installer {
    Pip,
    /// Copies each `group:artifact:version[:classifier]`, with the jars that it needs.
    Maven,
    Conda,
    Npm,
}

impl Installer {
    fn needs(self) -> &'static str {
        match self {
            Self::Pip => "Python 3.11 or later",
            Self::Maven => "Maven and Java 17 or later",
            Self::Conda => "micromamba",
            Self::Npm => "npm and Node.js 20 or later",
        }
    }
}

/// A Maven project that only depends on the artifacts.
fn pom<'a>(artifacts: impl Iterator<Item = &'a str>) -> Result<String> {
    let mut dependencies = String::new();
    for artifact in artifacts {
        let parts: Vec<&str> = artifact.split(':').collect();
        if !matches!(parts.len(), 3 | 4) {
            bail!("{artifact} is not group:artifact:version[:classifier]");
        }
        let tags = ["groupId", "artifactId", "version", "classifier"];
        let fields: String =
            tags.iter().zip(parts).map(|(tag, part)| format!("<{tag}>{part}</{tag}>")).collect();
        dependencies += &format!("<dependency>{fields}</dependency>\n");
    }
    Ok(format!(
        "<project><modelVersion>4.0.0</modelVersion>\n\
         <groupId>vatn</groupId><artifactId>tool</artifactId><version>0</version>\n\
         <dependencies>\n{dependencies}</dependencies></project>\n"
    ))
}

pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let root = match path_from_env("VATN_CACHE")? {
            Some(root) => root,
            None => std::env::home_dir().context("set VATN_CACHE or HOME")?.join(".cache/vatn"),
        };
        fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
        Ok(Self { root })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Installs the tool unless these very pins were installed to the end before, and returns its folder.
    pub fn ensure(&self, tool: Tool) -> Result<PathBuf> {
        let lock = File::create(self.path(&format!("{}.lock", tool.name)))?;
        lock.lock()?;
        let folder = self.path(tool.name);
        let receipt = folder.join(".pins");
        if fs::read_to_string(&receipt).is_ok_and(|pins| pins == tool.pins) {
            return Ok(folder);
        }
        eprintln!("Installing {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder).with_context(|| format!("cannot clear {}", folder.display()))?;
        }
        tool.install(&folder).with_context(|| {
            format!("cannot install {}, which needs {}", folder.display(), tool.installer.needs())
        })?;
        fs::write(receipt, tool.pins)?;
        Ok(folder)
    }

    /// `python -m MODULE` in the cached environment, with its bytecode kept in the cache too.
    pub fn python(&self, module: &str) -> Result<Command> {
        let mut python = command(self.ensure(PYTHON)?.join("bin/python"));
        python
            .args(["-m", module])
            .env("VATN_CACHE", &self.root)
            .env("VATN_XTASK", std::env::current_exe()?)
            .env("PYTHONPYCACHEPREFIX", self.path("bytecode"))
            .env_remove("PYTHONDONTWRITEBYTECODE");
        Ok(python)
    }
}
