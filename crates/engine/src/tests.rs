//! The engine alone, in memory: layers, shadow mode, approvals and transports.

use std::sync::Mutex;

use http::StatusCode;
use serde_json::{Value, json};
use toolgate_core::ids;
use toolgate_core::pin::{OnChange, ServerTools, Sighting};
use toolgate_core::seal::Keyring;
use toolgate_mcp::sse::Event;
use toolgate_policy::{Counters, Window};
use toolgate_policy::{MarkingCall, Marks, NewMark};
use toolgate_workload::{Limits, Owner, Workload};

use super::ledger::*;
use super::*;

#[derive(Default)]
struct Books {
    book: Book,
    counters: Counters,
    marks: Marks,
    records: Vec<DecisionRecord>,
    outcomes: Vec<Outcome>,
    tasks: std::collections::HashMap<String, Origin>,
    stale_answers: usize,
}

impl Settle for Mutex<Books> {
    fn settle(&self, settlement: Settlement) {
        let Books { book, counters, outcomes, .. } = &mut *self.lock().unwrap();
        book.settle(&settlement, counters);
        outcomes.push(settlement.record.outcome);
    }
}

#[derive(Clone)]
struct Memory(Arc<Context>, Arc<Mutex<Books>>);

impl Ledger for Memory {
    fn context(&self) -> &Arc<Context> {
        &self.0
    }

    async fn admit(&self, admission: &Admission) -> Result<Admitted, Unavailable> {
        let Books { book, counters, marks, records, stale_answers, .. } =
            &mut *self.1.lock().unwrap();
        if *stale_answers > 0 {
            *stale_answers -= 1;
            return Ok(Admitted::Stale);
        }
        records.push(admission.record.clone());
        Ok(book.admit(admission, counters, marks, 0, self.1.clone()))
    }

    async fn marks(&self) -> Result<Marks, Unavailable> {
        Ok(self.1.lock().unwrap().marks.clone())
    }

    async fn set_marks(
        &self,
        marks: &[NewMark],
        id: ids::CallId,
        label: &str,
    ) -> Result<(), Unavailable> {
        let call = MarkingCall { id, at_ms: 0, tool: label.to_owned(), subject: String::new() };
        self.1.lock().unwrap().marks.set_all(marks, &call);
        Ok(())
    }

    async fn record_answer(
        &self,
        approval: &OpenApproval,
        answer: Answer,
    ) -> Result<(), Unavailable> {
        self.1.lock().unwrap().book.decide(approval, answer == Answer::Approved, 0);
        Ok(())
    }

    async fn reload(&self) -> Result<Self, NoAccess> {
        Ok(self.clone())
    }

    async fn record_sightings(&self, _: &[Sighting]) -> Result<Option<Self>, Unavailable> {
        Ok(None)
    }

    async fn remember_task(&self, name: &str, origin: &Origin) {
        self.1.lock().unwrap().tasks.insert(name.to_owned(), origin.clone());
    }

    async fn recall_task(&self, name: &str) -> Option<Origin> {
        self.1.lock().unwrap().tasks.get(name).cloned()
    }
}

/// A layer is a rule for the tool `pay`, or a whole policy. One that starts with `~` is in shadow mode.
fn ledger(layers: &[&str], transport: &Transport) -> Memory {
    let layer = |text: &&str| {
        let rule = text.trim_start_matches('~');
        let document = if rule.contains("default") {
            rule.to_owned()
        } else {
            format!("{{default: allow, tools: {{pay: {rule}}}}}")
        };
        let policy = toolgate_policy::read(document.as_bytes(), usize::MAX).unwrap().policy;
        PolicyLayer {
            policy: Some(Arc::new(policy)),
            version: Some((ids::generate(), 1)),
            is_shadow: text.starts_with('~'),
            is_baseline: false,
        }
    };
    let tools = ServerTools {
        facts: Default::default(),
        pins: Default::default(),
        on_change: OnChange::Note,
        awaits_first_list: false,
        records_arguments: false,
    };
    let target = Target {
        server: ids::generate(),
        is_local: matches!(transport, Transport::Stdio { .. }),
        definitions: Arc::new(Definitions::new(tools, Vec::new())),
        layers: layers.iter().map(layer).collect(),
        not_connected: None,
        paused: None,
        credentials: Default::default(),
        eras: Default::default(),
        placement: Default::default(),
    };
    let keys: Keyring = Keyring::generate_setting().parse().unwrap();
    let settings = Settings {
        state_keys: keys.clone(),
        publish_keys: keys,
        message_depth: 128,
        reply_bytes: 1 << 20,
        max_tools: 10,
        open_approvals: 2,
        decision_time: Duration::from_secs(60),
    };
    let caller = Caller {
        org: ids::generate(),
        grant: ids::generate(),
        user: None,
        person: None,
        client: None,
        token: None,
        reads_only: false,
    };
    let tenant =
        Workload::new(Limits { open_requests: 1, buffered_bytes: 0 }).tenant(Owner::Nobody);
    Memory(Arc::new(Context::new(caller, target, Arc::new(settings), tenant)), Arc::default())
}

fn over_http(method: http::Method, session: Option<http::HeaderValue>) -> Transport {
    Transport::Http {
        method,
        headers: session.into_iter().map(|id| (toolgate_mcp::headers::SESSION_ID, id)).collect(),
    }
}

/// How a server's answer travels.
#[derive(Debug, Clone, Copy)]
enum Wire {
    Json,
    Events,
    Lines,
}

impl Wire {
    fn transport(self) -> Transport {
        match self {
            Self::Json | Self::Events => over_http(http::Method::POST, None),
            Self::Lines => Transport::Stdio { session: "one".to_owned() },
        }
    }
}

struct Server {
    wire: Wire,
    /// The `result` or `error` member.
    answer: &'static str,
    statuses: Vec<StatusCode>,
    frames: Vec<Frame>,
    sent: usize,
}

impl Server {
    fn new(wire: Wire, answer: &'static str) -> Self {
        Self { wire, answer, statuses: Vec::new(), frames: Vec::new(), sent: 0 }
    }
}

impl Upstream for Server {
    async fn send(&mut self, _: &Permit, _: Outgoing<'_>) -> Result<Option<StatusCode>, Failure> {
        self.sent += 1;
        let response = format!(r#"{{"jsonrpc":"2.0","id":1,{}}}"#, self.answer);
        self.frames = match self.wire {
            Wire::Json | Wire::Lines => vec![Frame::message(response)],
            Wire::Events => {
                let event = Event { id: Some(b"7".into()), ..Event::default() };
                vec![
                    Frame::Message { data: Some(response.into()), event },
                    Frame::Comment(b"wait".into()),
                ]
            }
        };
        Ok((!matches!(self.wire, Wire::Lines))
            .then(|| self.statuses.pop().unwrap_or(StatusCode::OK)))
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        Ok(true)
    }

    async fn next(&mut self) -> Result<Option<Frame>, Failure> {
        Ok(self.frames.pop())
    }
}

/// A person who always approves, always rejects, or is away.
struct Person(Option<bool>);

impl Approvers<Memory> for Person {
    async fn wait(&self, pending: &Pending<Memory>, approval: &OpenApproval) -> Woken {
        let Some(is_approved) = self.0 else { return Woken::Undecided("Ask again.".to_owned()) };
        pending.ledger.1.lock().unwrap().book.decide(approval, is_approved, 0);
        Woken::Changed
    }
}

fn request(transport: Transport, method: &str, params: Value) -> Request {
    Request::new(
        transport,
        Some(
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
                .to_string()
                .into(),
        ),
    )
}

fn pay(wire: Wire) -> Request {
    request(wire.transport(), "tools/call", json!({"name": "pay", "arguments": {"amount": 2}}))
}

async fn call(
    request: Request,
    ledger: &Memory,
    server: &mut Server,
    person: Option<bool>,
) -> Value {
    let judged = match judge(request, ledger.clone()).await {
        Judged::Pending(pending) => pending.wait(&Person(person)).await,
        judged => judged,
    };
    let released = match judged {
        Judged::Permitted(exchange) => exchange.complete(server).await,
        Judged::Refused(refused) => refused.reply(),
        Judged::Pending(_) | Judged::Unauthorized(_) => panic!("neither run nor refused"),
    };
    serde_json::from_slice(&released.data()).unwrap()
}

const RESULT: &str = r#""result":{"content":[]}"#;
const TOOL_ERROR: &str = r#""result":{"isError":true}"#;
const NO_SUCH_METHOD: &str = r#""error":{"code":-32601,"message":""}"#;

const DENY: &str = "{action: deny}";
const ASK: &str = "{action: require_approval}";
const ONCE: &str = "{limits: [{counter: c, window: day, max: 1}]}";
const TWICE: &str = "{limits: [{counter: c, window: day, max: 2}]}";
const THRICE: &str = "{limits: [{counter: c, window: day, max: 3}]}";
const REFUNDED: &str = "{limits: [{counter: c, window: day, max: 1, refund_on_error: true}]}";
const BY_AMOUNT: &str =
    "{limits: [{counter: c, window: day, max: 9, increment_from: args.amount}]}";
const SHADOW_ONCE: &str = "~{limits: [{counter: c, window: day, max: 1}]}";

#[tokio::test]
async fn layers_shadow_mode_and_approvals_work_alike_over_every_transport() {
    // The layers, the person's answer, the server's, how three calls end, and the real and shadow counts after them.
    let cases: &[(&[&str], _, _, _, _)] = &[
        (&[], None, RESULT, "no_policy no_policy no_policy", [0, 0]),
        (&["{}", "{}"], None, RESULT, "ran ran ran", [0, 0]),
        (&[DENY, ONCE], None, RESULT, "rule rule rule", [0, 0]),
        (&[ONCE, DENY], None, RESULT, "rule rule rule", [0, 0]),
        (&[ASK, DENY], Some(true), RESULT, "rule rule rule", [0, 0]),
        (&[TWICE, TWICE], None, RESULT, "ran ran limit", [2, 0]),
        (&[THRICE, ONCE], None, RESULT, "ran limit limit", [1, 0]),
        (&[THRICE, BY_AMOUNT], None, RESULT, "ran limit limit", [2, 0]),
        (&[REFUNDED], None, TOOL_ERROR, "ran ran ran", [0, 0]),
        (&[REFUNDED, ONCE], None, TOOL_ERROR, "ran limit limit", [1, 0]),
        (&[ONCE], None, NO_SUCH_METHOD, "ran ran ran", [0, 0]),
        (&["~{action: deny}"], None, RESULT, "ran ran ran", [0, 0]),
        (&["~{action: require_approval}", TWICE], None, RESULT, "ran ran limit", [2, 0]),
        (&[SHADOW_ONCE], None, RESULT, "ran ran ran", [0, 1]),
        (&["~{action: require_approval}", SHADOW_ONCE], None, RESULT, "ran ran ran", [0, 1]),
        (&[TWICE, SHADOW_ONCE], None, RESULT, "ran ran limit", [2, 1]),
        (&["~{action: deny}", SHADOW_ONCE, THRICE], None, RESULT, "ran ran ran", [3, 0]),
        (&[DENY, SHADOW_ONCE], None, RESULT, "rule rule rule", [0, 0]),
        (&[ASK, TWICE], Some(true), RESULT, "ran ran limit", [2, 0]),
        (&[ASK, ASK, SHADOW_ONCE], Some(true), RESULT, "ran ran ran", [0, 1]),
        (
            &[TWICE, ASK],
            Some(false),
            RESULT,
            "approval_rejected approval_rejected approval_rejected",
            [0, 0],
        ),
        (
            &[ASK, SHADOW_ONCE],
            None,
            RESULT,
            "approval_pending approval_pending approval_pending",
            [0, 0],
        ),
    ];
    for (wire, &(layers, person, answer, expected, counts)) in
        [Wire::Json, Wire::Events, Wire::Lines]
            .into_iter()
            .flat_map(|wire| cases.iter().map(move |case| (wire, case)))
    {
        let ledger = ledger(layers, &wire.transport());
        let mut server = Server::new(wire, answer);
        let mut ends = Vec::new();
        for _ in 0..3 {
            let response = call(pay(wire), &ledger, &mut server, person).await;
            ends.push(
                response["result"]["_meta"]["toolgate/decision"]["code"]
                    .as_str()
                    .unwrap_or("ran")
                    .to_owned(),
            );
        }
        let books = ledger.1.lock().unwrap();
        let grant = ledger.0.caller.grant;
        let count = |start: String| {
            books
                .counters
                .count(&format!("{start}g:{grant}:86400:c"), Window::Seconds(86_400), 0)
                .used
                .to_string()
        };
        let found = (ends.join(" "), [String::new(), format!("shadow/{grant}/")].map(count));
        assert_eq!(
            found,
            (expected.to_owned(), counts.map(|count: u8| count.to_string())),
            "{layers:?} over {wire:?}"
        );
        let ran = expected.matches("ran").count();
        assert_eq!((server.sent, books.outcomes.len()), (ran, ran), "{layers:?} over {wire:?}");
    }
}

#[tokio::test]
async fn the_log_names_the_layer_that_objected_and_lists_follow_only_enforced_layers() {
    let wire = Wire::Json;
    let ledger = ledger(
        &[
            "{default: allow, hide: [a]}",
            "~{default: deny, hide: [b]}",
            "{default: allow, hide: [c]}",
        ],
        &wire.transport(),
    );
    call(pay(wire), &ledger, &mut Server::new(wire, RESULT), None).await;
    let record = ledger.1.lock().unwrap().records.remove(0);
    assert_eq!(
        (record.code, record.is_shadow, record.policy),
        (Some(Code::NotListed), true, ledger.0.target.layers[1].version)
    );
    let list = r#""result":{"tools":[{"name":"a"},{"name":"b"},{"name":"c"}]}"#;
    let listed = call(
        request(wire.transport(), "tools/list", json!({})),
        &ledger,
        &mut Server::new(wire, list),
        None,
    )
    .await;
    assert_eq!(listed["result"]["tools"], json!([{"name": "b"}]));
}

#[tokio::test]
async fn going_back_a_step_is_bounded() {
    let wire = Wire::Json;
    let ledger = ledger(&[ONCE], &wire.transport());
    let mut server =
        Server { statuses: vec![StatusCode::UNAUTHORIZED; 5], ..Server::new(wire, NO_SUCH_METHOD) };
    ledger.1.lock().unwrap().stale_answers = MAX_DECISIONS * 2 - 1;
    let refused = call(pay(wire), &ledger, &mut server, None).await;
    assert_eq!(
        (&refused["result"]["_meta"]["toolgate/decision"]["code"], server.sent),
        (&json!("unavailable"), 0)
    );
    call(pay(wire), &ledger, &mut server, None).await;
    assert_eq!((server.sent, &ledger.1.lock().unwrap().outcomes), (2, &vec![Outcome::Rejected]));
}

#[tokio::test]
async fn a_task_remembers_its_call_and_has_one_id_on_every_stream_of_its_session() {
    let ledger = ledger(&["{}"], &Wire::Json.transport());
    let session = ledger.0.sealer().seal(sealing::Purpose::Session, b"s").try_into().ok();
    let creation = request(
        over_http(http::Method::POST, session.clone()),
        "tools/call",
        json!({"name": "pay"}),
    );
    let answer = r#""result":{"task":{"taskId":"t","taskId":"t"}}"#;
    let created = call(creation, &ledger, &mut Server::new(Wire::Json, answer), None).await;
    let id = created["result"]["task"]["taskId"].as_str().unwrap();
    let origin = ledger.0.sealer().open_task(id).unwrap().origin.unwrap();
    assert_eq!((origin.tool.as_deref(), origin.server), (Some("pay"), ledger.0.target.server));

    let Judged::Permitted(mut stream) =
        judge(Request::new(over_http(http::Method::GET, session), None), ledger.clone()).await
    else {
        panic!("refused")
    };
    let status = json!({"jsonrpc": "2.0", "method": "notifications/tasks/status", "params": {"taskId": "t"}});
    let released = stream.relay(Frame::message(status.to_string())).await.unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&released[0].data()).unwrap()["params"]["taskId"],
        id
    );
}
