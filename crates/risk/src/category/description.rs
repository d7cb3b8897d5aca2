//! What a description says that the tool does, as opposed to what it denies, mentions or advises.

use toolgate_core::tool::Category;

use super::name::does;
use super::{Signal, Strength, action};
use crate::lexicon::{NEGATIONS, Sentence, Verb, is_a, is_among, plain_verb};
use crate::rating::Source;
use crate::reading::Reading;

/// What may come before the verb: "This tool allows you to", "Use it when you need to".
const PREAMBLE: &str = "this the a an tool tools function endpoint method api that which will would allows allow lets let enables \
    helps help you your user users agent assistant it to for use used useful uses can is be when whenever if need needs want wants asks ask \
    call also then optionally should must always only deprecated important warning note purpose description experimental beta advanced please \
    auto bulk batch soft hard force re try attempt attempts able ability provides designed mcp new , :";
/// After one of these, a reading tool's sentence is about its subject and no longer about itself.
const ASIDES: &str = "to how when if that which who whether for about before after including like such e of by with from where what so in on";
const DETERMINERS: &str = "a an the it them all any every its their this these those each new";
/// For languages that don't put spaces between words.
const UNSPACED: [(Category, &str); 5] = [
    (Category::Financial, "支付 付款 转账 退款 下单 購入 送金 결제 송금"),
    (Category::Destructive, "删除 刪除 清空 销毁 移除 削除 삭제"),
    (Category::Execute, "执行 執行 运行 启动 部署 実行 실행"),
    (
        Category::Write,
        "创建 新建 添加 更新 修改 编辑 发送 上传 写入 保存 设置 生成 发布 作成 追加 送信 생성 수정 추가 전송",
    ),
    (Category::Read, "获取 查询 搜索 列出 读取 查看 查找 检索 分析 取得 検索 一覧 조회 검색"),
];

/// The verb that the description opens with.
pub(super) struct Lead<'r> {
    pub verb: &'static str,
    pub category: Option<Category>,
    kind: Verb,
    sentence: &'r Sentence<'r>,
    at: usize,
    /// False where it was found further into the sentence.
    opens: bool,
}

fn opening<'r>(sentence: &'r Sentence<'r>, reading: &Reading<'_>) -> Option<Lead<'r>> {
    let words = &sentence.words;
    let lead_at = |at: usize| {
        let (verb, kind) = plain_verb(words.get(at)?)?;
        Some(Lead {
            verb,
            kind,
            sentence,
            at,
            opens: true,
            category: action::category(verb, kind, &words[at + 1..], reading),
        })
    };
    let is_preamble = |word: &&String| {
        is_among(word, PREAMBLE)
            || (word.ends_with("ly") && plain_verb(word).is_none())
            || word.contains('_')
    };
    let start = words.iter().take_while(is_preamble).count();
    let is_noun_phrase = start > 0 && is_among(&words[start - 1], "a an the your");
    // "Provides" and "calls" are preamble only if a verb follows.
    let direct =
        lead_at(start).filter(|lead| !is_noun_phrase || matches!(lead.kind, Verb::Sure(_)));
    let provides = || lead_at(words.iter().take(start).position(|word| word == "provides")?);
    // "GitHub: create an issue", "TFT tool for retrieving decks".
    let is_joint = |word: &String| is_among(word, ": to for");
    let after_label = || {
        let joints = words.iter().enumerate().take(8).filter(|(_, word)| is_joint(word));
        joints.filter_map(|(at, _)| lead_at(at + 1)).find(|lead| {
            !matches!(lead.kind, Verb::Noun(_))
                || words[lead.at].ends_with("ing")
                || words[lead.at - 1] == ":"
        })
    };
    let lead =
        direct.or_else(provides).or_else(|| Some(Lead { opens: false, ..after_label()? }))?;
    let is_negated = words.iter().take(lead.at + 2).any(|word| is_among(word, NEGATIONS));
    // "Accepts" introduces the parameters.
    (!is_negated && words[lead.at] != "accepts").then_some(lead)
}

pub(super) fn lead<'r>(reading: &'r Reading<'_>) -> Option<Lead<'r>> {
    let mut leads = reading.sentences.iter().take(2).map(|sentence| opening(sentence, reading));
    // Every tool returns something, so saying so after the first sentence tells nothing.
    leads.next()?.or_else(|| leads.next()?.filter(|lead| lead.verb != "return"))
}

fn signal(category: Category, strength: Strength, sentence: &Sentence<'_>, word: &str) -> Signal {
    Signal::new(
        category,
        strength,
        Source::Description,
        sentence.text,
        format!("`{word}` {}", does(category)),
    )
}

pub(super) fn signals(
    reading: &Reading<'_>,
    lead: Option<&Lead<'_>>,
    reads_by_name: bool,
) -> Vec<Signal> {
    let mut signals = Vec::new();
    let reads = reads_by_name || lead.is_some_and(|lead| lead.category == Some(Category::Read));
    if let Some(lead) = lead {
        signals.extend(of_lead(lead, reads_by_name));
        signals.extend(joined_verbs(lead, reading, reads));
    } else {
        signals.extend(without_a_verb(reading));
    }
    for sentence in reading
        .sentences
        .iter()
        .filter(|sentence| lead.is_none_or(|lead| !std::ptr::eq(lead.sentence, *sentence)))
    {
        signals.extend(later_statement(sentence, reading, reads));
    }
    signals
}

fn of_lead(lead: &Lead<'_>, reads_by_name: bool) -> Option<Signal> {
    let category = lead.category?;
    let word = &lead.sentence.words[lead.at];
    let is_figurative = is_among(
        lead.verb,
        "create send apply connect navigate join manage compose improve optimize enable allow",
    );
    let next = lead.sentence.words.get(lead.at + 1);
    let strength = match lead.kind {
        _ if !lead.opens && reads_by_name => Strength::Likely,
        // "Start the process of…" is a manner of speaking.
        Verb::Light if category == Category::Execute && !is_among(lead.verb, "run execute") => {
            Strength::Faint
        }
        // `get_chart`: "Creates a chart of…".
        Verb::Sure(_) if reads_by_name && is_figurative => Strength::Likely,
        Verb::Sure(_) => Strength::Firm,
        Verb::Noun(Category::Read)
            if is_among(lead.verb, "list read search view check count query") =>
        {
            Strength::Firm
        }
        // "Refund a charge" is a verb, and "Refund policy of the store" is not.
        Verb::Noun(_)
            if next.is_some_and(|next| is_among(next, DETERMINERS))
                && !(reads_by_name && category == Category::Write) =>
        {
            Strength::Firm
        }
        _ => Strength::Likely,
    };
    Some(signal(category, strength, lead.sentence, word))
}

/// "Create, update or delete a label"; "Reads the message and then deletes it".
fn joined_verbs(lead: &Lead<'_>, reading: &Reading<'_>, reads: bool) -> Vec<Signal> {
    let words = &lead.sentence.words;
    let mut signals = Vec::new();
    let mut is_in_run = true;
    let mut is_aside = false;
    for (at, word) in words.iter().enumerate().skip(lead.at + 1) {
        if is_among(word, NEGATIONS) {
            break;
        } else if is_among(word, ", : and or then also optionally auto")
            || word.ends_with("ly") && plain_verb(word).is_none()
        {
            continue;
        }
        let before = &words[at - 1];
        let follows_joint =
            is_among(before, ", : and or then also optionally permanently automatically auto");
        let has_object = words.get(at + 1).is_some_and(|next| is_among(next, DETERMINERS));
        let found = plain_verb(word).filter(|_| follows_joint);
        let counts = found.filter(|(verb, kind)| match kind {
            _ if is_in_run && before != ":" => true,
            // In a list of what a tool returns, "updates" and "installs" are nouns.
            Verb::Sure(_) if is_among(verb, "save write") && is_among(before, "and then") => true,
            _ if reads => {
                has_object
                    && before != ":"
                    && (!is_aside || word != verb)
                    && !word.ends_with("ing")
                    && matches!(kind, Verb::Sure(_))
            }
            Verb::Sure(_) => !is_aside || has_object || is_among(lead.verb, "manage perform"),
            _ => has_object,
        });
        if let Some(category) =
            counts.and_then(|(verb, kind)| action::category(verb, kind, &words[at + 1..], reading))
        {
            let gets_or_sets = at == lead.at + 2 && before == "or" && word.starts_with("set");
            let is_firm = (gets_or_sets || matches!(counts, Some((_, Verb::Sure(_)))))
                && category > Category::Read
                && lead.opens;
            signals.push(signal(
                category,
                if is_firm { Strength::Firm } else { Strength::Likely },
                lead.sentence,
                word,
            ));
        }
        is_in_run &= found.is_some();
        is_aside |= is_among(word, ASIDES);
    }
    signals
}

/// "This permanently deletes…" or "- delete: …". An imperative there is advice, and doesn't count.
fn later_statement(sentence: &Sentence<'_>, reading: &Reading<'_>, reads: bool) -> Option<Signal> {
    let lead = opening(sentence, reading).filter(|lead| matches!(lead.kind, Verb::Sure(_)))?;
    let before = &sentence.words[..lead.at];
    let word = &sentence.words[lead.at];
    let is_plain_start = before.iter().all(|word| {
        is_among(word, "this tool it also will then note warning , :") || word.ends_with("ly")
    });
    let states = word.strip_prefix(lead.verb).is_some_and(|end| matches!(end, "s" | "es"))
        || before.iter().any(|word| word == "will");
    let is_menu_item =
        !reads && before.is_empty() && sentence.words.get(1).is_some_and(|next| next == ":");
    let is_grave = is_among(lead.verb, "delete destroy erase wipe purge")
        || lead.category == Some(Category::Financial);
    (is_plain_start && is_grave && (states || is_menu_item)).then_some(signal(
        lead.category?,
        Strength::Firm,
        sentence,
        word,
    ))
}

/// As in "Scrub the logs".
pub(super) fn opens_with_unknown_verb(reading: &Reading<'_>) -> bool {
    reading.sentences.first().is_some_and(|first| {
        matches!(&first.words[..], [verb, next, ..] if is_among(next, DETERMINERS) && !is_among(verb, PREAMBLE) && !is_among(verb, ASIDES))
    })
}

fn without_a_verb(reading: &Reading<'_>) -> Option<Signal> {
    let first = reading.sentences.first()?;
    let unspaced = UNSPACED.iter().flat_map(|(category, words)| {
        words.split(' ').filter_map(|word| Some((first.text.find(word)?, *category, word)))
    });
    if let Some((_, category, word)) = unspaced.min() {
        return Some(signal(category, Strength::Likely, first, word));
    }
    let affirmed = first.words.iter().take_while(|word| !is_among(word, NEGATIONS));
    let verbs = affirmed.filter_map(|word| match plain_verb(word)? {
        (_, Verb::Sure(category)) => Some((category, word)),
        _ => None,
    });
    match verbs.max() {
        Some((category, word)) => Some(signal(category, Strength::Faint, first, word)),
        None => {
            // It may open with a verb that isn't known: "Scrub the logs", or `scrub_logs`: "Scrub logs".
            let repeats_name = reading.name.len() > 1
                && first.words[0].starts_with(&reading.name[0])
                && first.words.len() <= 2;
            let has_object = first.words.get(1).is_some_and(|next| is_among(next, DETERMINERS));
            let is_information = |word: &&String| {
                is_a("information", word) && !is_among(word, "api database content")
            };
            let noun =
                first.words.iter().find(is_information).filter(|_| !repeats_name && !has_object)?;
            Some(Signal::new(
                Category::Read,
                Strength::Faint,
                Source::Description,
                first.text,
                format!("`{noun}` names information"),
            ))
        }
    }
}
