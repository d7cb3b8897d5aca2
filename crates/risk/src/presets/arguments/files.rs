//! Which arguments may take a file's path.

use toolgate_core::tool::Category;

use super::{Argument, FREE_TEXT};
use crate::lexicon::{is_among, name_words};
use crate::report::Tool;

const LINKING_WORDS: &str =
    "to in into inside within of on at for from with by that which whose where when if whether";

/// What the guard against secret files has to look at in a call of this tool.
pub(in crate::presets) fn files(tool: &Tool, all: &[Argument]) -> impl Iterator<Item = String> {
    let files = all.iter().filter(|argument| argument.may_name_file(tool));
    let inside = all.iter().filter_map(|argument| argument.files_inside(tool));
    files.map(|argument| argument.guarded_path().to_owned()).chain(inside)
}

/// Those of them whose description says that one text may name several.
pub(super) fn joined_files(tool: &Tool, all: &[Argument]) -> impl Iterator<Item = String> {
    let is_joined = |argument: &&Argument| {
        let words = name_words(&argument.about);
        let has = |wanted: &str| words.iter().any(|word| is_among(word, wanted));
        let is_one_text = !argument.path.ends_with("[*]");
        has("separated delimited comma commas")
            || is_one_text
                && ["list of", "array", "multiple", "per line"]
                    .iter()
                    .any(|words| argument.about.contains(words))
    };
    let joined = all.iter().filter(|argument| argument.may_name_file(tool)).filter(is_joined);
    joined.map(|argument| argument.path.clone())
}

/// Whether it can give a folder another name.
pub(in crate::presets) fn moves_files(tool: &Tool) -> bool {
    name_words(&tool.name).iter().any(|word| is_among(word, "move rename copy mv cp"))
}

impl Argument {
    pub fn guarded_path(&self) -> &str {
        if self.may_differ { "args.**" } else { &self.path }
    }

    fn is_about_files(&self, tool: &Tool) -> bool {
        let text = format!("{} {:.300} {}", tool.name, tool.description, self.about).to_lowercase();
        ["file", "path", "director", "folder"].iter().any(|word| text.contains(word))
    }

    /// Such as `relpath` and `logfile`.
    fn ends_in_compound(&self) -> bool {
        let last = self.words.last().map_or("", |word| word.trim_end_matches('s'));
        ["path", "file", "dir"].iter().any(|end| last.ends_with(end))
            && !is_among(last, "profile xpath jsonpath jmespath keypath")
    }

    /// "The file to read" is, and "Text to find in the file" isn't.
    fn is_called_a_file(&self) -> bool {
        let clause = self.about.split(['.', ',', ':', ';', '(']).next().unwrap_or_default();
        let after_of = clause.split_once(" of ").filter(|(before, _)| {
            before
                .rsplit(' ')
                .next()
                .is_some_and(|word| is_among(word, "name names location list array"))
        });
        let words = after_of.map_or(clause, |(_, after)| after).split_whitespace();
        let noun = words.take_while(|word| !is_among(word, LINKING_WORDS)).last();
        noun.is_some_and(|noun| is_among(noun, "file files filename filenames"))
    }

    /// Where an object whose members the schema leaves open is likely to name files.
    fn files_inside(&self, tool: &Tool) -> Option<String> {
        // In others, such as an environment, a `PATH` would make the guard unsure.
        let is_about_target = self.ends_in("file paths request option item edit operation spec");
        if self.is_scalar || !is_about_target || !self.is_about_files(tool) {
            return None;
        }
        // What a tool writes may be in there too, and is no path.
        let is_all_paths = tool.rating.category == Category::Read && self.ends_in("file paths");
        match is_all_paths {
            true => Some("args.**".to_owned()),
            false => (!self.may_differ).then(|| format!("{}.path", self.path)),
        }
    }

    /// A wrong guess costs little, since only a value that names a secret file is refused.
    pub fn may_name_file(&self, tool: &Tool) -> bool {
        let opening = self.about.split_whitespace().take(6).collect::<Vec<_>>().join(" ");
        let is_free_text = (self.ends_in(FREE_TEXT) || self.ends_in("id type"))
            && !self.about.trim_start_matches("the ").starts_with("path to");
        let is_part = self.ends_in("name") && self.has_word("sheet font style column table");
        let opens_nothing = self
            .words
            .first()
            .is_some_and(|word| is_among(word, "exclude excluded ignore ignored"))
            || (["jsonpath", "xpath", "dot notation", "dotted", "dot-separated", "field path"]
                .iter()
                .any(|word| opening.contains(word))
                && !opening.contains("file")
                && !self.has_word("file filename filepath"));
        self.is_text
            && !opens_nothing
            && (self.ends_in("path file filename fname fp pathname dir directory folder cwd attachment")
                || self.ends_in_compound()
                || (!is_free_text && (self.has_word("path paths file filename filepath") || opening.contains("path") || self.is_called_a_file()))
                || (self.ends_in("source src destination dest dst target from to input output location name original document uri") && !is_part && self.is_about_files(tool))
                || ["be a file path", "absolute path to"].iter().any(|words| self.about.contains(words))
                || (self.ends_in("pattern glob") && self.has_word("file"))
                || (self.ends_in("old new") && moves_files(tool)))
    }
}
