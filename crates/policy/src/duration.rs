//! Lengths of time, as a policy writes them and as a refusal words them.

const UNITS: [(u64, &str, &[&str]); 5] = [
    (604_800, "week", &["w"]),
    (86_400, "day", &["d"]),
    (3_600, "hour", &["h", "hr"]),
    (60, "minute", &["m", "min"]),
    (1, "second", &["s", "sec", ""]),
];

const LONGEST: u32 = 3_660 * 86_400;

/// `90`, `90s`, `10m`, `2 hours` or `day`, in seconds: at least one, at most ten years.
pub(crate) fn parse(text: &str) -> Option<u32> {
    let text = text.trim();
    let (count, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    // A capital M means months as often as minutes.
    if text.is_empty() || unit.trim() == "M" {
        return None;
    }
    let unit = unit.trim().to_ascii_lowercase();
    let is_unit = |name: &str, short: &[&str]| {
        unit == name || unit.strip_suffix('s') == Some(name) || short.contains(&unit.as_str())
    };
    let (seconds, ..) = UNITS.iter().find(|(_, name, short)| is_unit(name, short))?;
    let count: u64 = if count.is_empty() { 1 } else { count.parse().ok()? };
    u32::try_from(count.checked_mul(*seconds)?).ok().filter(|total| (1..=LONGEST).contains(total))
}

/// The length in the largest unit that divides it: (count, unit's name, unit's letter).
pub(crate) fn in_whole_units(seconds: u32) -> (u64, &'static str, &'static str) {
    let seconds = u64::from(seconds);
    let (size, name, short) =
        UNITS.iter().find(|(size, ..)| seconds.is_multiple_of(*size)).unwrap_or(&UNITS[4]);
    (seconds / size, name, short[0])
}

/// A wait in words, rounded up: seconds up to two minutes, then minutes, hours and days.
pub(crate) fn wait_in_words(seconds: u64) -> String {
    let (size, name, _) =
        UNITS[1..].iter().find(|(size, ..)| seconds > 2 * size).unwrap_or(&UNITS[4]);
    let count = seconds.div_ceil(*size);
    format!("{count} {name}{}", if count == 1 { "" } else { "s" })
}
