//! The engine's ledger for one person: a policy file, and a folder with its counters, pins and log.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::block_in_place;
use toolgate_core::clock;
use toolgate_core::ids::{CallId, GrantId, OrgId, ServerId};
use toolgate_core::pin::Sighting;
use toolgate_core::seal::Keyring;
use toolgate_core::text::printable;
use toolgate_engine::confirmation::Answer;
use toolgate_engine::ledger::{
    Admission, Admitted, NAME_LOGGED, NoAccess, OpenApproval, Unavailable,
};
use toolgate_engine::{
    Caller, Context, Definitions, Ledger, ListChange, PolicyLayer, Settings, Target,
};
use toolgate_host::files::{self, say};
use toolgate_policy::{DEFAULT_MAX_BYTES, MarkingCall, Marks, NewMark, Policy};
use toolgate_workload::{Owner, Workload};

use super::journal::Journal;
use super::pins::{MAX_TOOLS, PinFile, Stamp};
use crate::limits::Limits;
use crate::marks::MarkFile;
use crate::policy_file;
use crate::wrap::pipes::lock;

const OPEN_APPROVALS: u32 = 25;
const DECISION_TIME: Duration = Duration::from_secs(10);

pub(super) struct Folder {
    policy_path: PathBuf,
    pub journal: Arc<Journal>,
    pins: PinFile,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    context: Arc<Context>,
    /// The policy file as it was last seen, good or not; `None` while it can't be read.
    policy_bytes: Option<Vec<u8>>,
    pins_stamp: Stamp,
    unannounced: Vec<ListChange>,
}

pub(super) struct FileLedger {
    folder: Arc<Folder>,
    context: Arc<Context>,
}

fn layers(policy: Policy) -> Vec<PolicyLayer> {
    vec![PolicyLayer {
        policy: Some(Arc::new(policy)),
        version: None,
        is_shadow: false,
        is_baseline: false,
    }]
}

fn unavailable(error: anyhow::Error) -> Unavailable {
    say(format_args!("{error:#}"));
    Unavailable::Unreachable
}

impl Loaded {
    /// Gives the context that it had.
    fn retarget(&mut self, change: impl FnOnce(&mut Target)) -> Arc<Context> {
        let Context { caller, target, settings, tenant, .. } = &*self.context;
        let mut target = target.clone();
        change(&mut target);
        let context =
            Arc::new(Context::new(caller.clone(), target, settings.clone(), tenant.clone()));
        std::mem::replace(&mut self.context, context)
    }

    fn announce_since(&mut self, earlier: &Arc<Context>) {
        self.unannounced.extend(self.context.lists_changed_since(earlier));
    }
}

impl Folder {
    pub fn open(
        policy_path: PathBuf,
        state_dir: PathBuf,
        command: &[OsString],
        limits: Limits,
    ) -> anyhow::Result<Arc<Self>> {
        let bytes = files::read(&policy_path, DEFAULT_MAX_BYTES)?;
        let checked = toolgate_policy::read(&bytes, DEFAULT_MAX_BYTES)
            .or_else(|invalid| policy_file::refuse(&policy_path, &invalid))?;
        let journal = Journal::open(state_dir)?;
        let pins = PinFile::of_command(&journal.dir, command)?;
        let pins_stamp = pins.stamp();
        // The folder is what keeps counts apart, so every wrap has the same ids.
        let caller = Caller {
            org: OrgId(Default::default()),
            grant: GrantId(Default::default()),
            user: None,
            person: None,
            client: None,
            token: None,
            reads_only: false,
        };
        let target = Target {
            server: ServerId(Default::default()),
            is_local: true,
            definitions: Arc::new(Definitions::new(pins.read()?.server_tools(), Vec::new())),
            layers: layers(checked.policy),
            not_connected: None,
            paused: None,
            credentials: Default::default(),
            eras: Default::default(),
            placement: Default::default(),
        };
        let keys: Keyring = Keyring::generate_setting().parse()?;
        let settings = Settings {
            state_keys: keys.clone(),
            publish_keys: keys,
            message_depth: Limits::MESSAGE_DEPTH,
            reply_bytes: limits.max_reply_bytes,
            max_tools: MAX_TOOLS,
            open_approvals: OPEN_APPROVALS,
            decision_time: DECISION_TIME,
        };
        let workload = Workload::new(toolgate_workload::Limits {
            open_requests: usize::MAX,
            buffered_bytes: usize::MAX,
        });
        let context = Arc::new(Context::new(
            caller,
            target,
            Arc::new(settings),
            workload.tenant(Owner::Nobody),
        ));
        say(format_args!(
            "enforcing {}; decisions go to {}",
            policy_path.display(),
            journal.log_path().display()
        ));
        let loaded = Mutex::new(Loaded {
            context,
            policy_bytes: Some(bytes),
            pins_stamp,
            unannounced: Vec::new(),
        });
        Ok(Arc::new(Self { policy_path, journal: Arc::new(journal), pins, loaded }))
    }

    fn reload_policy(&self, loaded: &mut Loaded) {
        let read = files::read(&self.policy_path, DEFAULT_MAX_BYTES);
        if read.as_ref().ok() == loaded.policy_bytes.as_ref() {
            return;
        }
        loaded.policy_bytes = read.as_ref().ok().cloned();
        let path = self.policy_path.display();
        match read.and_then(|bytes| Ok(toolgate_policy::read(&bytes, DEFAULT_MAX_BYTES)?)) {
            Ok(checked) => {
                let earlier = loaded.retarget(|target| target.layers = layers(checked.policy));
                self.journal.book().end_covers();
                loaded.announce_since(&earlier);
                say(format_args!("reloaded {path}"));
            }
            Err(error) => say(format_args!(
                "keeping the last good policy, since {path} is invalid: {error:#}"
            )),
        }
    }

    /// Gives the context that it had.
    fn reload_pins(&self, loaded: &mut Loaded) -> anyhow::Result<Arc<Context>> {
        loaded.pins_stamp = self.pins.stamp();
        let definitions = Arc::new(Definitions::new(self.pins.read()?.server_tools(), Vec::new()));
        Ok(loaded.retarget(|target| target.definitions = definitions))
    }

    pub fn last_loaded(self: &Arc<Self>) -> FileLedger {
        FileLedger { folder: self.clone(), context: lock(&self.loaded).context.clone() }
    }

    /// Looks at the files each time, so the very next call obeys an edit.
    pub fn current(self: &Arc<Self>) -> FileLedger {
        let mut loaded = lock(&self.loaded);
        self.reload_policy(&mut loaded);
        if loaded.pins_stamp != self.pins.stamp() {
            match self.reload_pins(&mut loaded) {
                Ok(earlier) => loaded.announce_since(&earlier),
                Err(error) => say(format_args!("keeping the last good pins: {error:#}")),
            }
        }
        FileLedger { folder: self.clone(), context: loaded.context.clone() }
    }

    pub fn unannounced_changes(self: &Arc<Self>) -> Vec<ListChange> {
        self.current();
        std::mem::take(&mut lock(&self.loaded).unannounced)
    }
}

impl Ledger for FileLedger {
    fn context(&self) -> &Arc<Context> {
        &self.context
    }

    async fn admit(&self, admission: &Admission) -> Result<Admitted, Unavailable> {
        block_in_place(|| self.folder.journal.admit(admission)).map_err(unavailable)
    }

    async fn reload(&self) -> Result<Self, NoAccess> {
        Ok(self.folder.current())
    }

    async fn marks(&self) -> Result<Marks, Unavailable> {
        block_in_place(|| MarkFile::open()?.read()).map_err(unavailable)
    }

    async fn set_marks(
        &self,
        marks: &[NewMark],
        id: CallId,
        label: &str,
    ) -> Result<(), Unavailable> {
        let call = MarkingCall {
            id,
            at_ms: clock::now().timestamp_millis(),
            tool: printable(label, NAME_LOGGED).into_owned(),
            subject: String::new(),
        };
        block_in_place(|| MarkFile::open()?.edit(|own| own.set_all(marks, &call)))
            .map_err(unavailable)
    }

    async fn record_answer(
        &self,
        approval: &OpenApproval,
        answer: Answer,
    ) -> Result<(), Unavailable> {
        if answer != Answer::Dismissed {
            self.folder.journal.book().decide(
                approval,
                answer == Answer::Approved,
                clock::now().timestamp_millis(),
            );
        }
        Ok(())
    }

    async fn record_sightings(&self, sightings: &[Sighting]) -> Result<Option<Self>, Unavailable> {
        let folder = &self.folder;
        let recording = || {
            folder
                .pins
                .edit(|pins| pins.observe(sightings, toolgate_risk::Turn::FirstUnderPolicy))?;
            // The client is about to get the list, so it needs no word of the change.
            folder.reload_pins(&mut lock(&folder.loaded))
        };
        block_in_place(recording).map_err(unavailable)?;
        Ok(Some(folder.last_loaded()))
    }
}
