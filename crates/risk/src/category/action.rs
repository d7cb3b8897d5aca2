//! What a verb does to its object: `transfer` an issue or funds, `run` a search or a script.

use toolgate_core::tool::Category::{self, Destructive, Execute, Financial, Read, Write};

use crate::lexicon::{Verb, first_of, is_a, is_among};
use crate::reading::Reading;

/// Words after which a phrase no longer names the verb's own object.
const OBJECT_ENDS: &str =
    "for from to in on by with of at into using via that which about between based and or , :";
const OBJECT_WORDS: usize = 6;
/// Verbs that bring a payment or a deal about, unlike those that only edit its record.
const COMMITS: &str = "create make send place submit initiate issue process execute do perform start finalize confirm \
                       capture approve request post open close cancel void settle sign broadcast add prepare complete book register renew schedule";

pub(super) fn object(after: &[String]) -> &[String] {
    let length = after.iter().position(|word| is_among(word, OBJECT_ENDS)).unwrap_or(after.len());
    &after[..length.min(OBJECT_WORDS)]
}

fn has(words: &[String], list: &str) -> bool {
    words.iter().any(|word| is_among(word, list))
}

/// Whether the tool deals in money, going by words other than the ones already in question.
fn deals_in_money(reading: &Reading<'_>, besides: &[String]) -> bool {
    let is_money = |word: &str| is_a("money", word) && !besides.iter().any(|own| own == word);
    let is_telling = |word: &str| {
        is_money(word)
            && !is_among(word, "token tokens asset assets share shares card cards chain exchange")
    };
    reading.topic.iter().any(|word| is_telling(word))
        || reading.words().filter(|word| is_telling(word)).count() > 1
        || reading.parameters().any(|(name, _)| {
            ["amount", "price", "currency", "slippage"]
                .iter()
                .any(|part| name.to_lowercase().contains(part))
        })
}

fn moves_money(verb: &str, object: &[String], reading: &Reading<'_>) -> bool {
    if !is_among(verb, COMMITS) || has(object, "draft method template reminder note alert") {
        return false;
    }
    let head =
        object.iter().rev().find(|word| !is_among(word, "link intent session item request v2"));
    head.is_some_and(|head| is_a("payment", head))
        || (first_of("deal", object).is_some() && verb != "add" && deals_in_money(reading, object))
        || (has(object, "order orders") && is_among(verb, "place submit execute"))
        || (has(object, "swap trade transfer") && verb == "execute")
        || (has(object, "order orders") && has(object, "market limit buy sell stock crypto"))
        || (verb == "send"
            && object.iter().any(|word| is_a("money", word) && !is_among(word, "card share asset")))
}

/// `None` where the verb says nothing by itself. `after` is what follows it.
pub(super) fn category(
    word: &str,
    verb: Verb,
    after: &[String],
    reading: &Reading<'_>,
) -> Option<Category> {
    let object = object(after);
    let is = |kind: &str| first_of(kind, object).is_some();
    if moves_money(word, object, reading) {
        return Some(Financial);
    }
    let (Verb::Sure(category) | Verb::Noun(category)) = verb else {
        return light(word, after, reading);
    };
    let in_browser = || reading.is_about("browser").is_some();
    Some(match word {
        "transfer" | "swap" | "bridge" | "wire" | "tip" | "stake" | "mint" | "fund" | "trade"
        | "charge" => {
            if is("money")
                || deals_in_money(reading, &[word.to_owned()])
                || is_among(word, "stake trade charge")
            {
                Financial
            } else {
                Write
            }
        }
        "checkout"
            if deals_in_money(reading, &[word.to_owned()]) || has(&reading.topic, "cart") =>
        {
            Financial
        }
        "remove" | "clear" if object.last().is_some_and(|head| is_a("attachment", head)) => Write,
        "remove"
            if after.windows(2).any(|pair| {
                pair[0] == "from" && is_among(&pair[1], "group list playlist cart watchlist")
            }) =>
        {
            Write
        }
        "restore" if has(object, "backup snapshot") && !has(&reading.topic, "new") => Destructive,
        "drop" if has(&reading.topic, "drag dragged browser") => Execute,
        "reset" if has(&reading.topic, "unstage unstages") => Write,
        "open"
            if has(&reading.topic, "by") && has(object, "nodes records entities entries items") =>
        {
            Read
        }
        "evaluate" | "query" | "interpret"
            if has(&reading.topic, "sql cypher javascript js script python graphql sparql") =>
        {
            Execute
        }
        "evaluate" if in_browser() || is("code") => Execute,
        "select" | "open" | "close" | "upload" | "switch" | "reload" | "refresh" | "submit"
        | "wait" | "resize"
            if has(&reading.topic, "browser playwright puppeteer selenium selector dropdown") =>
        {
            Execute
        }
        "type" | "fill" | "press" if !in_browser() => Write,
        "send" | "write" if has(object, "command commands keys keystrokes") => Execute,
        "resume" | "pause" | "scale" | "rollback" | "reload" | "upgrade" | "apply" if is("job") => {
            Execute
        }
        "resolve"
            if has(
                &reading.topic,
                "id ids name names domain dns hostname address url uri path library symbol handle ens identifier reference",
            ) && !has(
                object,
                "thread issue incident alert comment conversation discussion ticket conflict",
            ) =>
        {
            Read
        }
        "snapshot" if in_browser() => Read,
        "simulate" if has(object, "press pressing click clicking typing tap keyboard mouse") => {
            Execute
        }
        "fetch" if has(&reading.topic, "git") && has(&reading.topic, "remote") => Write,
        "sort" if has(object, "range rows sheet table") => Write,
        "test" if has(&reading.topic, "webhook hook notification email alert") => Write,
        "convert" if has(object, "issue draft lead") => Write,
        "track" | "report" | "capture"
            if has(object, "event events usage bug spam abuse progress feedback") =>
        {
            Write
        }
        "load"
            if has(after, "into")
                || has(object, "project model dataset plugin scene session state") =>
        {
            Write
        }
        "format"
            if !has(&reading.topic, "code json sql date number string details markdown xml") =>
        {
            Write
        }
        "select" if !has(&reading.topic, "rows records query table random") => Write,
        "download" | "export" | "convert" | "render" if has(after, "disk locally local") => Write,
        "check" if after.first().is_some_and(|next| is_among(next, "in out")) => Write,
        "pull" if object.first().is_some_and(|next| next.starts_with("request")) => return None,
        "add" if has(object, "numbers") => Read,
        "request" | "open" if is("information") || is("inquiry") => Read,
        _ if category == Write && is_among(word, "request schedule") && is("removal") => {
            Destructive
        }
        _ => category,
    })
}

fn light(word: &str, after: &[String], reading: &Reading<'_>) -> Option<Category> {
    let object = object(after);
    let is = |kind: &str| first_of(kind, object).is_some();
    let runs = is_among(word, "run execute start call go");
    let makes = is_among(word, "generate build produce make prepare issue");
    Some(match () {
        () if is("removal") => Destructive,
        () if is("inquiry")
            && !has(object, "sql command script code job pipeline")
            && word != "start" =>
        {
            Read
        }
        () if runs || (word == "build" && is("job")) => Execute,
        () if makes => Write,
        () if is("code") || object.last().is_some_and(|head| is_a("job", head)) => Execute,
        () if word == "take"
            && has(object, "snapshot")
            && reading.is_about("browser").is_some() =>
        {
            Read
        }
        () => return None,
    })
}
