//! One pass over a table's changes, for many scans of the same columns.
//!
//! Each scan keeps the sum of the hashes of its rows that came, less those that went. A row that was only
//! rewritten, or changed and changed back, adds up to nothing, and no row is held in memory.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use futures::TryStreamExt;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::Lake;
use vatn_engine::examine::{Examiner, Files, Given};
use vatn_table::{FieldId, Predicate, Pruner, ScanTask, Table, Type};

use super::history::{Base, Differ, stretches, unlike};
use super::rows::{Tested, hashes};
use crate::backfill::bounds::Bounds;
use crate::backfill::scan::{Scan, Term, column_name, quoted, term_id, term_position, with_fields};

/// So many neighbouring windows are first tried against a file together.
const NEIGHBOURS: usize = 64;

/// Where a table stands, for the runs of one job.
#[derive(Clone, Copy)]
pub(super) struct Present<'a> {
    pub(super) lake: &'a Lake,
    pub(super) table: &'a Table,
    pub(super) branch: &'a str,
    pub(super) job: &'a str,
    /// The table as an erasure is about to leave it.
    pub(super) erased: Option<&'a Table>,
}

/// What has become of one scan's rows.
#[derive(Debug, Clone, Default)]
pub(super) struct Balance {
    pub(super) rows: i64,
    hashes: i128,
    /// Whether any file that went, and any that came, may hold one of its rows.
    sides: [bool; 2],
    /// Why this is not all.
    pub(super) doubt: Option<Error>,
}

impl Balance {
    pub(super) fn is_changed(&self) -> bool {
        self.rows != 0 || self.hashes != 0
    }

    /// Whether nothing that is yet to be read could even it out.
    fn is_settled(&self) -> bool {
        self.doubt.is_some() || self.rows != 0 && self.sides != [true; 2]
    }
}

struct Probe {
    predicate: Predicate,
    bounds: Bounds,
    pruner: OnceLock<Pruner>,
}

/// Files that a stretch changed, and the probes that they may matter to.
struct Changed {
    files: [Vec<ScanTask>; 2],
    probes: Vec<usize>,
}

pub(super) struct Pass<'a> {
    present: Present<'a>,
    columns: &'a [FieldId],
    zone: &'a str,
    bases: Vec<Base>,
    probes: Vec<Probe>,
    terms: Vec<&'a Term>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(present: Present<'a>, like: &'a Scan) -> Self {
        let (columns, zone) = (like.columns.as_slice(), like.zone.as_str());
        Self { present, columns, zone, bases: Vec::new(), probes: Vec::new(), terms: Vec::new() }
    }

    pub(super) fn terms(&self) -> usize {
        self.terms.len()
    }

    pub(super) fn add(&mut self, scan: &'a Scan, base: Base) {
        let predicate = with_fields(&scan.predicate(), &mut |id| {
            let Some(position) = term_position(id) else { return Some(id) };
            let term = scan.terms.get(position)?;
            let known = self.terms.iter().position(|known| *known == term);
            Some(term_id(known.unwrap_or_else(|| {
                self.terms.push(term);
                self.terms.len() - 1
            })))
        });
        self.bases.push(base);
        self.probes.push(Probe { bounds: Bounds::of(&predicate), predicate, pruner: OnceLock::new() });
    }

    /// Keeps the files that statistics cannot rule out for all of `probes`.
    fn sift(&self, mut files: [Vec<ScanTask>; 2], probes: &[usize], balances: &mut [Balance]) -> Changed {
        let (metadata, mut concerned) = (&self.present.table.metadata, Vec::new());
        if files.iter().all(Vec::is_empty) {
            return Changed { files, probes: concerned };
        }
        let together = |chunk: &[usize]| {
            Pruner::new(
                &Bounds::around(chunk.iter().map(|at| &self.probes[*at].bounds)).predicate(),
                metadata,
            )
        };
        let chunks: Vec<_> = probes.chunks(NEIGHBOURS).map(|chunk| (together(chunk), chunk)).collect();
        for (side, tasks) in files.iter_mut().enumerate() {
            let mut is_concerned = vec![false; self.probes.len()];
            tasks.retain(|task| {
                let (file, mut is_kept) = (&task.entry.file, false);
                for at in chunks.iter().filter(|(all, _)| all.may_match(file)).flat_map(|(_, chunk)| *chunk) {
                    let Probe { predicate, pruner, .. } = &self.probes[*at];
                    let is_known = is_kept && is_concerned[*at];
                    if !is_known && pruner.get_or_init(|| Pruner::new(predicate, metadata)).may_match(file) {
                        (is_kept, is_concerned[*at], balances[*at].sides[side]) = (true, true, true);
                    }
                }
                is_kept
            });
            concerned.extend(probes.iter().filter(|at| is_concerned[**at]));
        }
        concerned.sort_unstable();
        concerned.dedup();
        Changed { files, probes: concerned }
    }

    async fn changes(&self, balances: &mut [Balance]) -> Result<Vec<Changed>> {
        let Present { table, branch, job, erased, .. } = self.present;
        let predicate = Bounds::around(self.probes.iter().map(|probe| &probe.bounds)).predicate();
        let (head, mut changes) = (table.metadata.head(branch), Vec::new());
        let mut differ = Differ::new(table, &predicate);
        for stretch in stretches(table, head, &self.bases, job) {
            match differ.files(&stretch).await {
                Ok(files) => changes.push(self.sift(files, &stretch.after, balances)),
                Err(error) => stretch.after.iter().for_each(|at| balances[*at].doubt = Some(error.clone())),
            }
        }
        if let Some(erased) = erased {
            let (before, after) = (table.plan(head, &predicate).await?, erased.plan(head, &predicate).await?);
            let all: Vec<_> = (0..self.probes.len()).collect();
            changes.push(self.sift(unlike(&before.tasks, &after.tasks), &all, balances));
        }
        Ok(changes)
    }

    /// The query that gives the columns, and then each field that a condition tests.
    fn query(&self, with_terms: bool) -> (String, BTreeMap<FieldId, Type>) {
        let schema = self.present.table.metadata.schema();
        let mut tested = BTreeMap::new();
        for probe in &self.probes {
            with_fields(&probe.predicate, &mut |id| {
                tested.entry(id).or_insert_with(|| match term_position(id) {
                    Some(at) => {
                        self.terms.get(at).filter(|_| with_terms).map(|it| (it.sql.clone(), it.ty.clone()))
                    }
                    None => schema.lineage_of(id).and_then(|path| {
                        let inner = path[1..].iter().map(|field| format!(".{}", quoted(&field.name)));
                        let sql = quoted(&column_name(path[0].id)) + &inner.collect::<String>();
                        Some((sql, path.last()?.ty.clone()))
                    }),
                });
                None
            });
        }
        let tested: Vec<_> = tested.into_iter().filter_map(|(id, known)| Some((id, known?))).collect();
        let fields = || self.columns.iter().filter_map(|id| schema.field(*id));
        let renamed =
            fields().map(|field| format!(", {} AS {}", quoted(&field.name), quoted(&column_name(field.id))));
        let values = fields().map(|field| quoted(&column_name(field.id)));
        let values = values.chain(tested.iter().map(|(_, (sql, _))| sql.clone()));
        let values: String = values.enumerate().map(|(at, sql)| format!(", {sql} AS v{at}")).collect();
        let sql = format!(
            "SELECT one{values} FROM (SELECT true AS one{} FROM changed)",
            renamed.collect::<String>()
        );
        (sql, tested.into_iter().map(|(id, (_, ty))| (id, ty)).collect())
    }

    async fn weigh(&self, changes: &[Changed], with_terms: bool, balances: &mut [Balance]) -> Result<()> {
        let Present { lake, table, .. } = self.present;
        let (examiner, (sql, tested)) = (Examiner::new(lake, self.zone)?, self.query(with_terms));
        for Changed { files: [before, after], probes } in changes {
            let is_open = |balances: &[Balance]| probes.iter().any(|at| !balances[*at].is_settled());
            if !is_open(balances) {
                continue;
            }
            let sides = Files::lost_and_gained(lake, table, before.clone(), after.clone()).await?;
            for (files, sign) in sides.iter().zip([-1_i64, 1]).filter(|(files, _)| !files.is_empty()) {
                let given = [("changed", Given::Files(files))];
                let mut rows = examiner.query(&sql, &given).await?;
                while is_open(balances)
                    && let Some(batch) = rows.try_next().await?
                {
                    let (read, values) = batch.columns().split_at(batch.num_columns() - tested.len());
                    let fields = tested.iter().zip(values).map(|((id, ty), values)| (*id, (values, ty)));
                    let batch = Tested { rows: batch.num_rows(), fields: fields.collect() };
                    self.count(&batch, read, sign, probes, balances)?;
                }
            }
        }
        Ok(())
    }

    fn count(
        &self,
        batch: &Tested<'_>,
        read: &[arrow::array::ArrayRef],
        sign: i64,
        probes: &[usize],
        balances: &mut [Balance],
    ) -> Result<()> {
        let (bounds, mut hashed) = (batch.bounds(), Vec::new());
        for at in probes {
            let (probe, balance) = (&self.probes[*at], &mut balances[*at]);
            if balance.is_settled() || probe.bounds.meets(&bounds) == Some(false) {
                continue;
            }
            let passing = batch.passing(&probe.predicate)?;
            let count = passing.count_set_bits() as i64;
            if count > 0 && hashed.is_empty() {
                hashed = hashes(read)?;
            }
            balance.rows += sign * count;
            balance.hashes +=
                i128::from(sign) * passing.set_indices().map(|row| i128::from(hashed[row])).sum::<i128>();
        }
        Ok(())
    }

    /// A balance for each scan, in the order in which they were added.
    pub(super) async fn run(&self) -> Vec<Balance> {
        let mut balances = vec![Balance::default(); self.probes.len()];
        let mut changes = match self.changes(&mut balances).await {
            Ok(changes) => changes,
            Err(error) => {
                return vec![Balance { doubt: Some(error), ..Balance::default() }; self.probes.len()];
            }
        };
        changes.retain(|changed| !changed.probes.is_empty());
        if changes.is_empty() {
            return balances;
        }
        let start = balances.clone();
        let mut weighed = self.weigh(&changes, true, &mut balances).await;
        // A term can fail on a row that another condition kept from the run. Its error could quote that row.
        if !self.terms.is_empty() && weighed.as_ref().is_err_and(|e| e.kind() != ErrorKind::Cancelled) {
            balances = start;
            weighed = self.weigh(&changes, false, &mut balances).await;
        }
        if let Err(error) = weighed {
            let concerned = changes.iter().flat_map(|changed| &changed.probes);
            concerned.for_each(|at| balances[*at].doubt = Some(error.clone()));
        }
        balances
    }
}
