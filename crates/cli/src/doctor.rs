//! `vatn doctor`: shows what `CALL system.doctor()` finds, and what keeps a lake from opening or serving.

use vatn_base::{Error, Result};
use vatn_engine::{Lake, LakeOptions, Outcome};

use crate::exit::Stop;
use crate::output::{collect_text, print, printable_lines, say};

/// A row of the procedure: check, subject, status, detail and hint.
type Finding = [String; 5];

fn fault(check: &str, subject: &str, error: &Error) -> Finding {
    let detail = [&[error.message().to_owned()], error.causes()].concat().join(": ");
    [check, subject, "error", &detail, error.hint().unwrap_or_default()].map(str::to_owned)
}

async fn examine(lake: &Lake) -> Result<Vec<Finding>> {
    let mut session = lake.session(crate::ADMIN)?;
    let Outcome::Rows(rows) = session.execute("CALL system.doctor()").await? else { return Ok(Vec::new()) };
    let finding = |row: Vec<Option<String>>| {
        std::array::from_fn(|at| row.get(at).cloned().flatten().unwrap_or_default())
    };
    Ok(collect_text(rows).await?.into_iter().map(finding).collect())
}

/// The sections of `vatn.toml` that only a server reads.
fn server_faults(lake: &Lake) -> Vec<Finding> {
    let checks = [
        ("[server]", crate::serve::Options::of(lake).and_then(|options| options.settings()).err()),
        ("[oidc]", vatn_govern::Authenticator::new(lake.clone()).err()),
        ("[scripts]", vatn_flow::script::Settings::of(lake).err()),
        ("[quality]", vatn_govern::watch_checks(lake.clone(), Default::default()).err()),
        ("[jobs]", vatn_flow::job::Scheduler::new(lake.clone()).err()),
        ("[maintenance]", vatn_flow::Upkeep::new(lake.clone(), Default::default()).err()),
    ];
    checks.into_iter().filter_map(|(section, error)| Some(fault("configuration", section, &error?))).collect()
}

pub(crate) async fn run(options: LakeOptions) -> Result<(), Stop> {
    let folder = options.folder.display().to_string();
    let findings = match crate::assemble(options).await {
        Err(error) => vec![fault("lake", &folder, &error)],
        Ok(lake) => {
            let examined =
                examine(&lake).await.unwrap_or_else(|error| vec![fault("catalog", &folder, &error)]);
            let findings = [server_faults(&lake), examined].concat();
            lake.close().await;
            findings
        }
    };
    let mut text = String::new();
    for [check, subject, status, detail, hint] in &findings {
        text += &format!("{status:<8} {check} {subject}: {detail}\n");
        if !hint.is_empty() {
            text += &format!("{:<8} hint: {hint}\n", "");
        }
    }
    print(printable_lines(&text).as_bytes())?;
    let count = |wanted: &str| findings.iter().filter(|[_, _, status, ..]| status == wanted).count();
    match (count("error"), count("warning")) {
        (0, 0) => say("The lake is healthy"),
        (0, warnings) => say(&format!("No check failed, and {warnings} gave a warning")),
        (errors, _) => {
            return Err(Error::invalid(format!("{errors} of {} checks failed", findings.len())).into());
        }
    }
    Ok(())
}
