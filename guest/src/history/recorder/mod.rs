//! Runs in a cell's init, and keeps a journal for each call that changes something.

mod step;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use toolcell_sandbox::{Archive, Author, Intent, Kind, Recorder};

use self::step::Step;
use super::format::{Label, Outcome, Settings};
use super::seal::Trust;
use super::store::Store;
use super::tree::Tree;

/// How often a journal shows that its step is still running, in case that is killed.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// What processes change after their call is a step of its own, which ends after a pause this long.
const PAUSE_THAT_ENDS_A_STEP: Duration = Duration::from_secs(1);

/// What all steps of a cell have in common.
struct Place {
    tree: Rc<Tree>,
    store: Rc<Store>,
    settings: Settings,
    /// The cell's other writable grants.
    other_roots: Vec<PathBuf>,
}

struct Running {
    step: Step,
    /// For a step that no call waits for: when it last changed something.
    last_change: Option<Instant>,
}

pub(crate) struct StepRecorder {
    place: Rc<Place>,
    /// By author.
    running: HashMap<u64, Running>,
    /// Whose change has been announced and not yet made.
    pending: Option<u64>,
    /// Who made the last change of all, and where, if that created a file. tar and its like go on to set
    /// its mode and times, which need neither a record nor a look.
    just_created: Option<(u64, PathBuf)>,
    last_heartbeat: Instant,
}

impl StepRecorder {
    pub fn new(archive: Archive, other_roots: Vec<PathBuf>) -> io::Result<Self> {
        let place = Place {
            settings: serde_json::from_slice(&archive.settings)?,
            tree: Rc::new(Tree::new(archive.tree)),
            store: Rc::new(Store::new(archive.store)),
            other_roots,
        };
        Ok(Self {
            place: Rc::new(place),
            running: HashMap::new(),
            pending: None,
            just_created: None,
            last_heartbeat: Instant::now(),
        })
    }
}

fn label_of(author: &Author) -> Label {
    let mut label: Label = serde_json::from_slice(&author.label).unwrap_or_default();
    if label.name.is_empty() {
        label = Label { name: "Bash".into(), summary: "a process of an earlier call".into() };
    } else if !author.is_awaited {
        label.summary = format!("left running by: {}", label.summary);
    }
    label
}

impl Recorder for StepRecorder {
    fn before(&mut self, author: &Author, intent: Intent<'_>) -> io::Result<Option<u64>> {
        self.after(true);
        let is_just_created = |path: &Path| {
            self.just_created.as_ref().is_some_and(|(id, it)| *id == author.id && it == path)
        };
        self.just_created = match intent {
            Intent::Attributes(path) if is_just_created(path) => return Ok(None),
            Intent::Create(path, Kind::File) => Some((author.id, path.into())),
            _ => None,
        };
        let running = self.running.entry(author.id).or_insert_with(|| Running {
            step: Step::new(Rc::clone(&self.place), label_of(author)),
            last_change: None,
        });
        running.last_change = (!author.is_awaited).then(Instant::now);
        self.pending = Some(author.id);
        let had_number = running.step.number().is_some();
        running.step.before(intent);
        Ok(running.step.number().filter(|_| !had_number && author.is_awaited))
    }

    fn after(&mut self, has_happened: bool) {
        if let Some(running) = self.pending.take().and_then(|id| self.running.get_mut(&id)) {
            self.just_created.take_if(|_| !has_happened || !running.step.is_making_an_entry());
            running.step.after(has_happened);
        }
    }

    fn finish(&mut self, author: u64, has_left_processes: bool) -> Vec<u8> {
        self.just_created = None;
        let trust = if has_left_processes { Trust::WithLeftovers } else { Trust::Whole };
        let outcome = self.running.remove(&author).map(|running| running.step.finish(trust));
        serde_json::to_vec::<Outcome>(&outcome.unwrap_or_default()).unwrap_or_default()
    }

    fn tick(&mut self) -> Option<Duration> {
        if !self.running.is_empty() && self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            let has_paused = |_: &u64, running: &mut Running| {
                running.last_change.is_some_and(|time| time.elapsed() >= PAUSE_THAT_ENDS_A_STEP)
            };
            for (_, running) in self.running.extract_if(has_paused) {
                self.just_created = None;
                running.step.finish(Trust::WithLeftovers);
            }
            self.running.values().for_each(|running| running.step.show_life());
        }
        (!self.running.is_empty()).then(|| HEARTBEAT.saturating_sub(self.last_heartbeat.elapsed()))
    }

    fn close(&mut self) {
        let mut steps: Vec<Step> = self.running.drain().map(|(_, running)| running.step).collect();
        steps.sort_by_key(Step::number);
        steps.into_iter().for_each(|step| drop(step.finish(Trust::Whole)));
    }
}
