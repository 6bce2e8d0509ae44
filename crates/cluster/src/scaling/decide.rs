//! From rules and the load over time to a number of workers. It does no I/O, and is told the time.

use std::collections::VecDeque;

use super::rule::Rule;

/// The load on a cluster at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Demand {
    pub queued: usize,
    pub running: usize,
    /// Those that take tasks, and their slots.
    pub workers: usize,
    pub slots: usize,
    /// The sums of those workers' percentages.
    pub cpu: f64,
    pub memory: f64,
}

impl Demand {
    pub(super) fn slots_each(&self) -> f64 {
        (self.slots as f64 / self.workers.max(1) as f64).max(1.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub least: usize,
    pub most: usize,
    /// How long a worker stays after the load last needed it.
    pub cooldown_ms: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub workers: usize,
    pub rule: Option<String>,
    pub reason: String,
}

/// A rule, and what it has asked for lately.
struct Watched {
    rule: Rule,
    /// For each number of workers from one up, since when the rule has asked for at least that many.
    since_ms: Vec<i64>,
}

impl Watched {
    /// What it asks for now, and what it has asked for throughout its wait.
    fn look(&mut self, now_ms: i64, demand: &Demand, most: usize) -> (usize, usize) {
        let wanted = self.rule.wants(now_ms, demand);
        self.since_ms.resize(wanted.min(most), now_ms);
        // Work may come and go between two looks, and with no worker it would never queue for long.
        let first = usize::from(wanted > 0);
        let lasting = self.since_ms.iter().filter(|since| now_ms - **since >= self.rule.after_ms).count();
        (wanted, lasting.max(first).min(most))
    }
}

pub struct Decider {
    bounds: Bounds,
    rules: Vec<Watched>,
    /// The workers that the load has needed within the cooldown: times rise, and numbers fall.
    peaks: VecDeque<(i64, usize)>,
    last_ms: Option<i64>,
}

impl Decider {
    pub fn new(bounds: Bounds) -> Self {
        let mut decider = Self { bounds, rules: Vec::new(), peaks: VecDeque::new(), last_ms: None };
        decider.set_rules(Vec::new());
        decider
    }

    /// A rule that has not changed keeps what it has seen.
    pub fn set_rules(&mut self, mut rules: Vec<Rule>) {
        if rules.is_empty() {
            rules.push(Rule::standard());
        }
        let mut old = std::mem::take(&mut self.rules);
        for rule in rules {
            let same = old.iter_mut().find(|watched| watched.rule == rule);
            let since_ms = same.map(|watched| std::mem::take(&mut watched.since_ms)).unwrap_or_default();
            self.rules.push(Watched { rule, since_ms });
        }
    }

    /// How many workers there should be, of which `size` have been asked for so far.
    pub fn decide(&mut self, now_ms: i64, size: usize, demand: &Demand) -> Decision {
        let Bounds { least, most, cooldown_ms } = self.bounds;
        // After a start, or when the clock has gone back, nothing is known of the recent load.
        if self.last_ms.replace(now_ms).is_none_or(|last_ms| now_ms < last_ms) {
            self.peaks = VecDeque::from([(now_ms, size)]);
            self.rules.iter_mut().for_each(|watched| watched.since_ms.clear());
        }
        let reason = if least == 0 { "there is no work" } else { "that is the minimum" };
        let mut decision = Decision { workers: least, rule: None, reason: reason.to_owned() };
        let mut needed = 0;
        for watched in &mut self.rules {
            let (wanted, lasting) = watched.look(now_ms, demand, most);
            if watched.rule.follows_load() {
                needed = needed.max(wanted.min(size)).max(lasting);
            }
            if lasting > decision.workers {
                let mut reason = watched.rule.sees(demand);
                if lasting == most && wanted > most {
                    reason += &format!("; it asks for {wanted}, and the maximum is {most}");
                }
                decision = Decision { workers: lasting, rule: Some(watched.rule.name.clone()), reason };
            }
        }
        self.peaks.retain(|(time_ms, peak)| *peak > needed && now_ms - time_ms < cooldown_ms);
        self.peaks.push_back((now_ms, needed));
        let held = self.peaks.front().map_or(0, |(_, peak)| *peak).min(most);
        if held > decision.workers {
            let reason = "the load has needed no more throughout the cooldown".to_owned();
            decision = Decision { workers: held, rule: None, reason };
        }
        decision
    }
}
