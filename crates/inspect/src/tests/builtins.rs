use proptest::prelude::*;

use super::corpus::Corpus;
use crate::Builtin;

/// Each text has what is to be found between `«` and `»`.
fn assert_finds(builtin: Builtin, texts: &[&str]) {
    for marked in texts {
        let mut text = marked.replace(['«', '»'], "");
        for span in builtin.find(&text).into_iter().rev() {
            text.insert(span.end, '»');
            text.insert(span.start, '«');
        }
        assert_eq!(text, *marked);
    }
}

#[test]
fn made_up_secrets_and_cards_are_found_in_every_surrounding() {
    let mut corpus = Corpus::new(1);
    for (builtin, planted) in
        [(Builtin::Secrets, corpus.secrets()), (Builtin::CardNumber, corpus.cards())]
    {
        let missed = planted.iter().filter(|each| !each.is_covered_by(&builtin.find(&each.text)));
        assert_eq!(Vec::from_iter(missed.map(|each| &each.text)), [""; 0]);
    }
}

#[test]
fn ordinary_results_are_left_alone() {
    let mut texts = Corpus::new(1).ordinary(100_000);
    texts.push(("Cargo.lock", include_str!("../../../../Cargo.lock").to_owned()));
    for (name, text) in texts {
        for builtin in [Builtin::Secrets, Builtin::CardNumber] {
            assert_eq!(
                Vec::from_iter(builtin.find(&text).into_iter().map(|span| &text[span])),
                [""; 0],
                "{name}"
            );
        }
    }
}

#[test]
fn a_placeholder_is_no_secret_and_a_cut_key_is_one() {
    let line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";
    assert_finds(
        Builtin::Secrets,
        &[
            "postgres://app:${PASSWORD}@db postgres://app:****@db https://example.com:8443/@me",
            "Authorization: Bearer YOUR_ACCESS_TOKEN_GOES_HERE",
            "task-assignment-and-scheduling-for-everyone, disk-usage-0123456789abcdefghij",
            "if line == \"-----BEGIN PRIVATE KEY-----\" { read() } // until \"-----END PRIVATE KEY-----\"",
            &format!("«-----BEGIN PRIVATE KEY-----\n{line}\n{line}»\n[cut]"),
            &format!("[cut]\n«{line}\n{line}\n-----END PRIVATE KEY-----»\n"),
        ],
    );
}

#[test]
fn a_private_key_is_found_in_what_a_search_prints() {
    let (line, path) = ("Made0Up1".repeat(8), "work/acme-web-shop/prod-eu-west-1/".repeat(4));
    let starts = [
        "MIIEvgIBADANBgkqhkiG9w0BAQEF",
        "MIIJKQIBAAKCAgEA",
        "MIICXgIBAAKBgQ",
        "MHcCAQEEI",
        "MHQCAQEEI",
        "MIGkAgEBBD",
        "MIHcAgEBBEI",
        "MIGHAgEAMBMGByqGSM49",
        "MIG2AgEAMBAGByqGSM49",
        "MC4CAQAwBQYDK2Vw",
        "b3BlbnNzaC1rZXktdjEA",
    ];
    for start in starts {
        let first = format!("{start}{}", &line[start.len()..]);
        let found = format!("a.pem:1 - KEY\na.pem:2 - «{first}\n{path}a.pem:3 - {line}»\n[cut]");
        assert_finds(Builtin::Secrets, &[&found, &format!("if text.starts_with(\"{start}\")")]);
    }
    assert_finds(
        Builtin::Secrets,
        &[
            &format!("«-----BEGIN PRIVATE KEY-----\n{path}a.pem-2-{line}\n{path}a.pem-3-{line}»"),
            &format!("«{line}\n{path}a.pem-8-Up==\n{path}a.pem:9:-----END PRIVATE KEY-----»"),
            &format!("«-----BEGIN PRIVATE KEY-----\n{line}»\n{path}a.sum:{}", "0a".repeat(32)),
            &format!("MIIDdzCCAl+gAwIBAgIE{line}"),
            &format!(
                "«-----BEGIN EC PRIVATE KEY-----\nMHcCAQEEI{line}\n-----END EC PRIVATE KEY-----»\n-----BEGIN CERTIFICATE-----\n{line}"
            ),
        ],
    );
}

#[test]
fn prose_and_programs_that_name_a_keys_armour_stay_whole() {
    let (begin, end) = ("-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----");
    let (hash, line) = ("0a".repeat(20), "Made0Up1".repeat(8));
    let program = "def retry():\n    return 3\n".repeat(20);
    assert_finds(
        Builtin::Secrets,
        &[
            &format!("It starts with {begin} and ends with {end}."),
            &format!("Look for {begin} and {end}."),
            &format!("{begin}\nYOUR KEY HERE\n{end}"),
            &format!("starts(\"{begin}\")\nPINNED = \"{hash}\"\n{program}ends(\"{end}\")"),
            &format!("starts(\"{begin}\")\n{program}LOGO = \"{line}\"\n{program}ends(\"{end}\")"),
            &format!(
                "if (starts(\"{begin}\")) {{\n  return convertPkcs1ToPkcs8EncodedKeySpec(pem);"
            ),
            &format!("services/auth/src/test/resources/oauth2/k0.pem:1:{begin}\n").repeat(3),
            &format!(
                "«{begin}\nc2hvcnQ=\n{end}» «{begin}\n  c2hv\n  cnQ=\n{end}» «{begin} MIIEvQ {end}»"
            ),
            &format!("«{begin}\n> {hash}\n> {hash}\n> {end}» «{begin}\n{}»", "A".repeat(64)),
            &format!(
                "«{begin}\r\nProc-Type: 4,ENCRYPTED\r\nDEK-Info: DES-EDE3-CBC,0A0A0A0A0A0A0A0A\r\nComment: made up\r\n\r\n{line}»"
            ),
            &format!(
                "«{begin}{}Up==</td>{end}»",
                format!("</td>\n</tr>\n+------+\n<tr>\n<td>{line}\n").repeat(3)
            ),
            &format!(
                "1\t«{begin}\n2\tProc-Type: 4,ENCRYPTED\n3\t\n4\t{line}\n5\t{line}\n6\tUp==\n7\t{end}»"
            ),
        ],
    );
}

#[test]
fn a_secret_is_found_under_more_spellings_and_behind_a_lines_prefix() {
    let key = "Made0Up1".repeat(5);
    let marked = [
        "Authorization: Api-Key «KEY»",
        "Authorization: Token token=\"«KEY»\"",
        "Authorization: key=«KEY»",
        "Authorization: Key «0123456789abcdef:KEY»",
        "'Authorization' => 'Token «KEY»'",
        "map[Authorization:[Token «KEY»]]",
        "proxy_set_header Authorization \"Token «KEY»\";",
        "+  - name: AWS_SECRET_ACCESS_KEY\n+    value: «KEY»",
        "d.yaml:12:- name: AWS_SECRET_ACCESS_KEY\nd.yaml-13-  value: «KEY»",
        "aws_secret_access_key\t= «KEY» ${AWS_SECRET_ACCESS_KEY:-«KEY»} | AWS_SECRET_ACCESS_KEY | «KEY» |",
        "+Password=«made-up1»;Server=db\n     3\tPassword=«made-up1»;Server=db",
        "Host=db; Username=a; password=«made-up1»",
        "Authorization: «KEY»:us-east/prod",
        "host = cfg.host; password = cfg.password;\n12:password = cfg.pass; database = cfg.db",
        "main.go:12:root@tcp(db) a.env:3:DSN=root@tcp(db) <user>:<password>@tcp(db) ${U}:${P:-x}@tcp(db)",
        "${AWS_SECRET_ACCESS_KEY:-/run/secrets/production/aws/secretaccesskey}",
        r"url.replace(/:\/\/([^:]+):([^@]+)@/, mask) /https?:\/\/[^:]+:[^@]+@[^/]+/",
        "Authorization: role-based docs/adr/0012-authorization.md",
        r#"12: "postgres:\/\/u:«made-up1»@db\/x", "jdbc:mysql://db/x?user=a\u0026password=«made-up1»""#,
        "a.env:3:DSN=app:«made-up1»@tcp(db:3306)/x jdbc:oracle:thin:app/«made-up1»@db:1521/x",
        "\"%s:%s@tcp(%s)/x\" user:password@tcp(db) mysql://app@tcp(db)",
        "postgres://USER:PASS@HOST postgres://$1:$2@db host=%v password=%v dbname=%v",
    ];
    marked.iter().for_each(|text| {
        assert_finds(Builtin::Secrets, &[&text.replace("KEY»", &format!("{key}»"))])
    });
}

#[test]
fn a_local_servers_usual_password_is_no_secret() {
    assert_finds(
        Builtin::Secrets,
        &[
            "postgres://postgres:postgres@localhost:5432/test amqp://guest:guest@127.0.0.1",
            "postgres://postgres:«postgres»@localhost.example.com mysql://root:«root»@db/shop",
            "postgres://made-up:«made-up»@localhost mysql://app:«root»@localhost",
        ],
    );
}

#[test]
fn a_password_is_found_in_each_kind_of_connection_string_and_not_in_a_row_or_in_code() {
    assert_finds(
        Builtin::Secrets,
        &[
            "Server=db; User Id=sa; Password=«made-up1»;",
            "Driver={x};UID=sa;PWD=«made-up1»",
            "Server=db;Password=\"«made-up1»\";",
            "jdbc:postgresql://db/x?user=a&password=«made-up1»&ssl=true",
            "Authorization: Token «0123456789abcdef0123456789abcdef01234567»",
            r#"connect("Server=db;Password="+secret+";", "?password=" + secret)"#,
            "https://example.com,2027-01-05T10:00:00Z,a@example.com",
            "http://localhost:3000?email=a@example.com",
            "postgres://u:«1?made-up»@db/x postgres://u:«12,ab»@db/x",
            "curl \"https://example.com/login?user=$user&password=$password\" /reset?password=true",
            "Authorization: Token authentication is used",
        ],
    );
}

#[test]
fn a_password_is_found_wherever_its_connection_string_has_it() {
    assert_finds(
        Builtin::Secrets,
        &[
            "Password=«made-up1»;User ID=sa;Server=db",
            "Server=db;Password=\"«/k9Xz2+madeUp»\";",
            "host=db dbname=a password=«$k9Xz2!madeUp»",
            r#"connect("Server=db;Password="+password+";")"#,
            "Server=db;Password=\"«!made up»\"; Server=db;Password='«@made-up1»';",
            "Driver={x};UID=sa;PWD={«made;up1»};",
            "Server=db; password=«made-up1»;",
            "Server=db;User Id = sa;Password = «made up 1»;",
            "host=db port=5432 user=app password=«made-up1» dbname=x",
            "cache.example.com:6380,password=«made-up1»,ssl=True",
            "smtp://me@example.com:«made-up1»@smtp.example.com:587",
            "postgres://u:«made-up1»@/x?host=/a postgres://u:«made-up1»@${DB_HOST}/x",
            r#"A row: {"c": "Server=db;Password=\"«made-up1»\";"}"#,
            r#"A row: {"log":"GET /x?password=«made-up1»\nERROR\nnext"}"#,
            "postgres://app:«%7CBUf!7%»@db",
            "mysql:host=$host;password=$dbPass",
            r#"<add connectionString="server=localhost;uid=root;pwd="/> "Server=db;Password="&pwd&";""#,
            "connect(host=host, user=user, password=password)",
            "if (server == a) { x; password == b; }",
            "f\"Server={server};Password={password};\"",
            "docker://alpine:3.19@sha256:0a https://x:$token@example.com postgres://user:password@db",
            "a://u:%(password)s@db a://u:$DB_PASS2@db a://u:#{pass}@db a://u:%TOKEN%@db",
        ],
    );
}

#[test]
fn a_header_or_a_cloud_key_is_found_however_it_is_set() {
    let (hex, key) = ("0123456789abcdef".repeat(2), "wJalrXUtnFEMI/K7MDENG/bPxRfiCYMADEUPKEY1");
    assert_finds(
        Builtin::Secrets,
        &[
            &format!("Authorization: ApiKey «{hex}»\nAuthorization: «{hex}»"),
            &format!("Authorization: Token token=«{hex}»"),
            &format!("Bearer «12|{hex}» Bearer «{hex}%2Bab%3Dcd»"),
            &format!("Header.Set(\"Authorization\", \"SSWS «{hex}»\")"),
            "headers[\"X\"] = \"Basic «YWRtaW46bWFkZS11cDE=»\"",
            "We use Authorization: Basic authentication here, and Basic Information",
            "authorization = new OAuth2AuthorizationRequest()",
            "Authorization: Basic YOUR_API_KEY",
            r#"{"authorization":"iauth_1JVXl82eZvKYlo2CPIiWlzrn"}"#,
            &format!("AWS_SECRET_ACCESS_KEY:              «{key}»"),
            &format!("os.environ[\"AWS_SECRET_ACCESS_KEY\"] = \"«{key}»\""),
            &format!("- name: AWS_SECRET_ACCESS_KEY\n  value: «{key}»"),
            &format!("<SecretAccessKey>«{key}»</SecretAccessKey> AWS_SECRET_KEY=«{key}»"),
            &format!("«AKIA{}»,«{key}»", "MADEUP23MADEUP45"),
            "a = \"-----BEGIN PRIVATE KEY-----\"; createPrivateKeyFromEncryptedPemString(x); b = \"-----END PRIVATE KEY-----\"",
        ],
    );
}

#[test]
fn a_terminals_colour_hides_nothing() {
    let token = format!("ghp_{}abcdef", "a1B2c3D4e5".repeat(3));
    for (padding, code) in (0..70).zip(["\x1b[1;32m", "\x1b[K", r"\u001b[0m"].iter().cycle()) {
        let start = " ".repeat(padding) + code;
        assert_finds(Builtin::Secrets, &[&format!("{start}«{token}»\x1b[0m")]);
        assert_finds(Builtin::CardNumber, &[&format!("{start}«4242424242424242»\x1b[0m")]);
    }
    assert_finds(Builtin::CardNumber, &["[item4242424242424242]"]);
}

#[test]
fn personal_data_is_told_from_what_resembles_it() {
    assert_finds(
        Builtin::CardNumber,
        &[
            "«4242 4242 4242 4242» 12/29, 4242 4242 4242 4241",
            "[-.4242424242424242] 0.4242424242424242 id4242424242424242",
        ],
    );
    assert_finds(
        Builtin::Iban,
        &[
            "«GB82 WEST 1234 5698 7654 32» EUR, «de89370400440532013000».",
            "GB83 WEST 1234 5698 7654 32",
        ],
    );
    assert_finds(Builtin::UsSsn, &["«078-05-1120», 000-12-3456, 1-078-05-1120, 2027-01-0512"]);
    assert_finds(
        Builtin::Email,
        &["<«a.b+c@mail.example.com»>, «josé@example.org». logo@2x.png react@18.2.0"],
    );
    assert_finds(
        Builtin::Phone,
        &[
            "«+44 20 7946 0958» or «(202) 555-0143»",
            "2027-01-05 14:00:00 +0100, 1799157600, +3.14159265",
        ],
    );
    assert_finds(
        Builtin::IpAddress,
        &["«192.0.2.1»:80 [«2001:db8::1»] 1.2.3.4.5 999.1.1.1 12:30:45 face::add"],
    );
    assert_finds(
        Builtin::HiddenText,
        &[
            "a«\u{E0041}\u{E0042}»b«\u{202E}»c",
            "🏴\u{E0067}\u{E0062}\u{E0073}\u{E0063}\u{E0074}\u{E007F} 👩‍💻",
        ],
    );
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn spans_are_whole_characters_in_order(
        text in r"(4242| |-|\u{a0}|é|密|@|\.com|:|://|a|1|GB82|\+44|\\n|%3D|Bearer |;Pwd=|ghp_[a-z]{36}|-----(BEGIN|END) PRIVATE KEY-----|[A-Z]{40}|\u{E0041}){0,30}",
    ) {
        for builtin in Builtin::ALL {
            let spans = builtin.find(&text);
            prop_assert!(spans.iter().all(|span| text.get(span.clone()).is_some_and(|found| !found.is_empty())), "{builtin}");
            prop_assert!(spans.windows(2).all(|pair| pair[0].end <= pair[1].start), "{builtin}");
        }
    }
}

#[test]
fn a_key_in_a_kubeconfig_and_a_password_with_a_slash_are_found() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let encoded =
        |kind| BASE64_STANDARD.encode(format!("-----BEGIN {kind}-----\n{}", "made-up".repeat(19)));
    for kind in ["", "RSA ", "EC ", "OPENSSH "].map(|kind| format!("{kind}PRIVATE KEY")) {
        assert_finds(Builtin::Secrets, &[&format!("  client-key-data: «{}»\n", encoded(kind))]);
    }
    for (width, line_break) in [(60, "\n"), (64, "\r\n"), (76, "\n    "), (80, "\n"), (130, "\n")] {
        let key = encoded("EC PARAMETERS".to_owned());
        let lines = key.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap());
        let wrapped = Vec::from_iter(lines).join(line_break);
        assert_finds(Builtin::Secrets, &[&format!("«{wrapped}»\n  name: a\n$ ls")]);
    }
    assert_finds(
        Builtin::Secrets,
        &[
            "postgres://app:«passport/horse_battery»@db/x",
            &format!("KEY=«{}»\nNEXT=1", encoded("PRIVATE KEY".to_owned())),
            "clickhouse://app:«ab/cd!EF12%3D»@db mysql://host:PORT/database@replica",
            &format!("client-certificate-data: {}", encoded("CERTIFICATE".to_owned())),
            "URL=postgresql+psycopg://app:«made/up+1=»@db:5432/shop rediss://:«1x/made0up»@cache",
            "postgres://db:5432/reports@2024 https://example.com:owner/project@main",
        ],
    );
}
