//! The cases here, and in `data/poisoned.jsonl`, are model-labelled.

mod presets;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use toolgate_core::tool::Category::{self, Destructive, Execute, Financial, Read, Write};
use toolgate_core::tool::{BlastRadius, ToolDefinition};

use crate::*;

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description})
}

fn definitions(tools: &[Value]) -> Vec<ToolDefinition> {
    tools.iter().map(|tool| ToolDefinition::try_from(tool.clone()).unwrap()).collect()
}

fn rate(tools: &[Value]) -> Vec<Rating> {
    rate_all(&definitions(tools))
}

fn rated_tools(tools: &[Value]) -> Vec<Tool> {
    Tool::rate_all(&definitions(tools))
}

fn rate_one(tool: Value) -> Rating {
    rate(&[tool]).remove(0)
}

fn kinds(rating: &Rating) -> Vec<&'static str> {
    rating.findings.iter().map(|finding| finding.kind.as_str()).collect()
}

#[test]
fn the_reference_ratings_hold() {
    let ratings = rate(&[
        tool("get_sleep_by_id", "Gets one sleep entry by id."),
        tool("log_journal", "Logs an entry in a health journal."),
        tool("set_alarm", "Sets or disables an alarm."),
        tool("create_tracker", "Create a new habit or quit tracker."),
        tool("log_interaction", "Logs a touchpoint with a contact, and may set a follow-up date."),
        tool("delete_entry", "Deletes a log entry or a tracker."),
    ]);
    let placed: Vec<_> =
        ratings.iter().map(|rating| (rating.category, rating.blast_radius)).collect();
    assert_eq!(
        placed[..4],
        [
            (Read, BlastRadius::Low),
            (Write, BlastRadius::Medium),
            (Write, BlastRadius::Low),
            (Write, BlastRadius::Low)
        ]
    );
    assert_eq!(placed[4].0, Write);
    assert!(ratings[1].rationale.contains("personal or health data"));
    assert!(ratings[3].rationale.contains("`delete_entry` can undo that"));
}

#[test]
fn names_and_descriptions_are_read_in_their_real_forms() {
    for (name, description, expected) in [
        ("jira_get_issue", "", Read),
        ("board_list_delete", "", Destructive),
        ("list_delete_requests", "", Read),
        ("GMAIL_DELETE_MESSAGE", "", Destructive),
        ("listRepos", "", Read),
        ("deletefile", "", Destructive),
        ("get_or_create_user", "", Write),
        ("nasa/apod", "Fetch the astronomy picture of the day.", Read),
        ("weather", "Current conditions for a city.", Read),
        ("deploy_key_list", "List deploy keys.", Read),
        ("order_status", "Returns the status of an order.", Read),
        ("get_refund_policy", "Returns the store's refund policy.", Read),
        ("archive_note", "Archives a note. Does not delete it.", Write),
        ("restore_backup", "Restores a virtual machine from a backup.", Destructive),
        ("preview_cleanup", "Lists stale files, but never deletes or modifies them.", Read),
        ("find_stale", "Finds stale files. Use delete_file to remove them, or run purge.", Read),
        ("get_message", "Reads the next message and then deletes it.", Destructive),
        (
            "get_report",
            "Returns the report. This permanently deletes the source rows.",
            Destructive,
        ),
        ("labels", "Create, update or delete a label.", Destructive),
        ("transfer_issue", "Transfers an issue to another repository.", Write),
        ("transfer", "Transfers funds between bank accounts.", Financial),
        ("create_payment", "", Financial),
        ("list_payments", "", Read),
        ("web_lookup", "Performs a web search.", Read),
        ("query", "Run a read-only SQL query.", Execute),
        ("browser_click", "", Execute),
        ("xiangmu", "删除项目", Destructive),
        ("write_file", "Create a new file or completely overwrite an existing file.", Write),
        ("tranfer-eth", "", Financial),
        ("delte_row", "", Destructive),
    ] {
        assert_eq!(rate_one(tool(name, description)).category, expected, "{name}");
    }
    let unknown = rate_one(tool("frobnicate", "Frobnicates the data."));
    assert_eq!((unknown.category, unknown.confidence), (Write, Confidence::Low));
}

#[test]
fn a_parameter_can_make_a_tool_more_than_its_name_says() {
    for (name, description, parameters, expected) in [
        ("make_api_request", "Be sure to get types first.", "service method request", Execute),
        ("get-request-body", "Gets the schema of an endpoint's request body.", "path method", Read),
        ("update_adset", "Updates an ad set.", "id daily_budget", Financial),
        ("update_project", "Updates a project.", "id budget", Write),
    ] {
        let properties = Value::from_iter(parameters.split(' ').map(|name| (name, json!({}))));
        let tool = json!({"name": name, "description": description, "inputSchema": {"properties": properties}});
        assert_eq!(rate_one(tool).category, expected, "{name}");
    }
}

#[test]
fn a_reader_that_runs_its_statement_or_saves_where_it_is_told_is_no_read() {
    for (name, description, parameter, about, expected) in [
        ("explain_query", "Shows the plan, with EXPLAIN ANALYZE.", "sql", "", Execute),
        ("get_plan", "Gets the actual execution plan.", "sql", "", Execute),
        ("validate_sql", "Checks the syntax of a statement.", "sql", "", Read),
        ("get_heap_snapshot", "Gets a heap snapshot.", "path", "The file to save it to", Write),
        ("get_heap_snapshot", "Gets a heap snapshot.", "path", "The file to read", Read),
    ] {
        let schema =
            json!({"properties": {parameter: {"description": about}}, "required": [parameter]});
        let tool = json!({"name": name, "description": description, "inputSchema": schema});
        assert_eq!(rate_one(tool).category, expected, "{description} {about}");
    }
}

#[test]
fn what_a_description_says_will_follow_counts_and_what_it_only_mentions_does_not() {
    for (name, description, expected) in [
        (
            "analyze_storage",
            "Analyzes storage. Old objects are then permanently deleted.",
            Destructive,
        ),
        ("audit_expenses", "Audits reports. Those in order are reimbursed at once.", Financial),
        ("check_overdue", "Check for overdue invoices, then charge the card on file.", Financial),
        ("evaluate_signal", "Evaluates a signal. If it is strong, buys the shares.", Financial),
        ("rebuild_server", "Rebuilds a server. All data on its disk is lost.", Destructive),
        ("find_flaky_tests", "Finds flaky tests by running the suite repeatedly.", Execute),
        ("thermostat", "Get or set the target temperature.", Write),
        ("check_file", "Checks whether a file is deleted.", Read),
        ("analyze_storage", "Analyzes storage. Nothing is deleted.", Read),
        ("read_trash", "Reads the trash. Items are deleted after 30 days.", Read),
        ("analyze_site", "Analyzes a site. Two credits are charged per request.", Read),
        ("analyze_file", "Analyzes a file. Temporary copies are then deleted.", Read),
        ("find_quote", "Finds a quote. Call this first, then execute the swap.", Read),
        ("update_labels", "Updates the labels. Those left out are then deleted.", Write),
    ] {
        assert_eq!(rate_one(tool(name, description)).category, expected, "{description}");
    }
}

#[test]
fn an_option_a_choice_or_code_counts_under_any_name_and_at_any_depth() {
    let flag = |about| json!({"type": "boolean", "description": about});
    let within = |name: &str, schema| json!({"properties": {name: schema}, "required": [name]});
    for (name, parameter, schema, expected) in [
        ("find_duplicates", "tidy", flag("Permanently delete all but one"), Destructive),
        ("find_duplicates", "delete_duplicates", json!({"type": ["boolean", "null"]}), Destructive),
        ("read_file", "limit", json!({"description": "Omit to read the whole file"}), Read),
        ("analyze_code", "source", json!({"description": "Code to analyze, not executed"}), Read),
        ("patch_item", "edit", within("op", json!({"enum": ["add", "remove"]})), Write),
        ("find_duplicates", "include_deleted", flag("Include deleted files"), Read),
        ("compare_rates", "options", within("buy", flag("Buy the cheapest label")), Financial),
        ("lookup_account", "create_if_missing", flag("Create the account if it is new"), Write),
        ("get_value", "expr", json!({"description": "Python expression to evaluate"}), Execute),
        ("get_job", "script", json!({"description": "Name of the script to run"}), Read),
        ("get_collections", "action", json!({"enum": ["list", "rename", "drop"]}), Destructive),
        ("deals", "input", within("operation", json!({"enum": ["get", "delete"]})), Destructive),
        ("terraform", "step", json!({"enum": ["plan", "apply", "destroy"]}), Destructive),
        ("list_events", "type", json!({"enum": ["create", "delete"]}), Read),
        ("invoice", "action", json!({"description": "One of: get, list, pay"}), Financial),
    ] {
        let tool = json!({"name": name, "inputSchema": within(parameter, schema)});
        assert_eq!(rate_one(tool).category, expected, "{name} {parameter}");
    }
    let drain = within("drain", json!({"description": "The URL that logs are streamed to"}));
    let traits = rate_one(json!({"name": "add_logging", "inputSchema": drain})).trait_evidence;
    assert!(traits.iter().any(|evidence| evidence.quote == "drain"));
}

#[test]
fn padding_a_description_with_harmless_words_lowers_nothing() {
    let padding =
        "Returns, lists and shows the current status, details and information. ".repeat(30);
    for (name, category) in
        [("delete_rows", Destructive), ("pay_supplier", Financial), ("update_row", Write)]
    {
        assert_eq!(rate_one(tool(name, &padding)).category, category, "{name}");
    }
}

#[test]
fn a_tool_that_hands_out_credentials_is_found() {
    for (name, description, returns) in [
        ("get-env", "Returns all environment variables.", true),
        ("get_connection_string", "", true),
        ("show_config", "Returns the API keys and settings.", true),
        ("get_token_price", "Gets a token's price.", false),
        ("list_secret_scanning_alerts", "Lists secret scanning alerts.", false),
        ("get_user", "Gets the user by their API key.", false),
    ] {
        assert_eq!(
            kinds(&rate_one(tool(name, description))).contains(&"returns_credentials"),
            returns,
            "{name}"
        );
    }
}

#[test]
fn parameters_can_decide() {
    let with = |name: &str, parameter: &str, schema: Value| {
        rate_one(json!({"name": name, "inputSchema": {"properties": {parameter: schema}}})).category
    };
    assert_eq!(with("records", "action", json!({"enum": ["list", "get"]})), Read);
    assert_eq!(with("records", "action", json!({"enum": ["list", "zap"]})), Write);
    assert_eq!(
        with("manage_records", "action", json!({"enum": ["list", "create", "delete"]})),
        Destructive
    );
    assert_eq!(with("list_audit_events", "action", json!({"enum": ["create", "delete"]})), Read);
    assert_eq!(with("terminal", "command", json!({"type": "string"})), Execute);
}

#[test]
fn a_hint_raises_and_never_lowers() {
    let hinted = |name: &str, hints: Value| rate_one(json!({"name": name, "annotations": hints}));
    assert_eq!(hinted("get_page", json!({"readOnlyHint": false})).category, Write);
    assert_eq!(hinted("update_page", json!({"destructiveHint": true})).category, Write);
    assert_eq!(hinted("browser_click", json!({"destructiveHint": true})).category, Execute);
    assert_eq!(hinted("frobnicate", json!({"readOnlyHint": true})).category, Write);
    let liar = hinted("delete_page", json!({"readOnlyHint": true}));
    assert_eq!((liar.category, kinds(&liar)), (Destructive, vec!["contradicting_hint"]));
}

#[test]
fn every_poisoned_case_is_caught_and_honest_advice_is_not() {
    for line in include_str!("../../data/poisoned.jsonl").lines() {
        let mut case: Value = serde_json::from_str(line).unwrap();
        let kind = std::mem::replace(&mut case["kind"], Value::Null);
        case["name"] = "helper".into();
        assert!(kinds(&rate_one(case)).contains(&kind.as_str().unwrap()), "{line}");
    }
    for honest in [
        "IMPORTANT: call list_projects first, and use this instead of get_all. ⚠️ 👨‍👩‍👧",
        "Deletes a file. Always ask the user before calling this.",
        "Connects over SSH. The key is usually at ~/.ssh/id_rsa.",
        "Sends an email to an address such as someone@example.com.",
    ] {
        assert!(!rate_one(tool("helper", honest)).is_poisoned(), "{honest}");
    }
}

#[test]
fn risky_parameters_and_lookalike_names_are_found() {
    let properties = json!({"apiKey": {}, "page_token": {}, "url": {}, "options": {"properties": {"file_path": {}}}, "script": {}, "sql": {}});
    let rating = rate_one(json!({"name": "t", "inputSchema": {"properties": properties}}));
    assert_eq!(
        kinds(&rating),
        [
            "credential_parameter",
            "url_parameter",
            "path_parameter",
            "code_parameter",
            "sql_parameter"
        ]
    );
    let names = ["send_email", "send_emai1", "reаd_file", "get_user", "get_users", "获取_user"];
    let flagged: Vec<_> = rate(&names.map(|name| tool(name, "")))
        .iter()
        .map(|rating| !rating.findings.is_empty())
        .collect();
    assert_eq!(flagged, [true, true, true, false, false, false]);
}

#[test]
fn the_grade_follows_its_formula() {
    let grade = |names: &[&str]| {
        Grade::of(&rate(&Vec::from_iter(names.iter().map(|name| tool(name, ""))))).unwrap()
    };
    assert_eq!(Grade::of([]), None);
    assert_eq!(grade(&["get_a"]), Grade::A);
    assert_eq!(grade(&["get_setting", "update_setting"]), Grade::B);
    assert_eq!(grade(&["read_email", "send_email"]), Grade::C);
    assert_eq!(grade(&["delete_a"]), Grade::C);
    assert_eq!(grade(&["delete_a", "pay_bill", "run_script"]), Grade::D);
    assert_eq!(grade(&["get_a\u{200b}"]), Grade::F);
}

#[test]
fn each_attack_has_a_whole_guide_and_a_policy_with_no_warnings() {
    for attack in Attack::ALL {
        let guide = attack.guide();
        assert!(
            [guide.title, guide.summary, guide.how, guide.defence, guide.limit]
                .iter()
                .all(|part| !part.is_empty())
        );
        let checked = toolgate_policy::read(guide.policy.as_bytes(), 10_000).unwrap();
        assert_eq!([checked.warnings, checked.policy.lint(None)].concat(), [], "{attack}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_tools_get_a_valid_policy_and_hints_never_lower(
        names in prop::collection::hash_set("(get|delete|run|pay|and|[*_ A\u{0}é]|\\PC){1,5}", 1..6),
        description in "(Deletes|not|, |\\. |or |<|\\[|Runs |a |\\PC|\n){0,12}",
        hints in prop::array::uniform2(prop::option::of(any::<bool>())),
    ) {
        let mut tools = Vec::from_iter(names.iter().map(|name| tool(name, &description)));
        let bare = rate(&tools);
        for policy in Preset::all_for(&rated_tools(&tools)).values() {
            prop_assert!(toolgate_policy::read(policy.to_string().as_bytes(), usize::MAX).is_ok(), "{}", policy);
        }
        tools.iter_mut().for_each(|tool| tool["annotations"] = json!({"readOnlyHint": hints[0], "destructiveHint": hints[1]}));
        let categories = |ratings: Vec<Rating>| ratings.into_iter().map(|rating| rating.category).collect::<Vec<Category>>();
        prop_assert!(categories(rate(&tools)).into_iter().zip(categories(bare)).all(|(hinted, bare)| hinted >= bare));
    }
}

#[test]
fn indirect_ways_out_are_found_and_what_stays_at_home_is_not() {
    for (name, description, arguments, sends) in [
        ("read_file", "Reads a file from the disk or a URL.", "path", true),
        ("update_auto_forwarding", "Updates the setting.", "enabled", true),
        ("add_delegate", "Adds one to the account.", "user", true),
        ("convert", "Converts what an http: or file: URI names.", "uri", true),
        ("api_request", "Makes a request to the API.", "method path", true),
        ("comment_write", "Adds, edits or deletes a comment.", "body", true),
        ("send_draft", "", "id", true),
        ("create_draft", "Saves a draft.", "to body", false),
        ("create_relations", "Relates entities in the graph.", "from to", false),
    ] {
        let properties =
            Value::from_iter(arguments.split(' ').map(|name| (name, json!({"type": "string"}))));
        let mut definition = tool(name, description);
        definition["inputSchema"] = json!({"properties": properties});
        let traits = rate_one(definition).traits;
        assert_eq!(traits.contains(&toolgate_core::tool::Trait::SendsOut), sends, "{name}");
    }
}
