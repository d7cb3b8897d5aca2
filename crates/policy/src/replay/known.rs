//! How much of a recorded call is known, and whether that is enough to judge it.

use toolgate_core::text::same_ignoring_case;

use crate::condition::Condition;
use crate::document::Rule;
use crate::inputs::Call;
use crate::limit::Increment;
use crate::operand::Operand;
use crate::path::Path;
use crate::screening::Side;

/// How much is known of a call's arguments. What isn't has a stand-in for its value.
#[derive(Debug, Clone, Copy)]
pub enum Known<'a> {
    /// Every value, but for the arguments with these names.
    ValuesExcept(&'a [String]),
    Names,
    Nothing,
}

#[derive(Clone, Copy)]
pub(super) struct Knowledge<'a> {
    pub known: Known<'a>,
    pub call: &'a Call<'a>,
    /// The arguments that the policy fixes, whatever they were.
    pub fixed: &'a [&'a str],
    pub knows_caller: bool,
}

impl Knowledge<'_> {
    pub fn covers(self, path: &Path) -> bool {
        let is_on_path =
            |name: &str| path.argument().is_none_or(|argument| same_ignoring_case(argument, name));
        match self.known {
            _ if path.argument().is_some_and(|argument| self.fixed.contains(&argument)) => true,
            Known::ValuesExcept(unknown) => !unknown.iter().any(|name| is_on_path(name)),
            Known::Names => {
                !self.call.arguments.members().iter().any(|member| is_on_path(&member.key))
            }
            Known::Nothing => false,
        }
    }

    pub fn covers_all(self) -> bool {
        self.covers(&Path(Vec::new()))
    }

    /// Marks are followed apart.
    pub fn decides(self, condition: &Condition) -> bool {
        self.reads(&condition.operand)
    }

    fn reads(self, operand: &Operand) -> bool {
        match operand {
            Operand::Files => Operand::files_of(self.call.facts).all(|each| self.reads(&each)),
            Operand::Argument(path) => self.covers(path),
            Operand::EveryString => self.covers_all(),
            operand => self.knows_caller || !operand.is_of_caller(),
        }
    }

    pub fn settles(self, rule: &Rule) -> bool {
        let counted = rule.limits.iter().flat_map(|limit| {
            let summed =
                if let Increment::From(path) = &limit.increment { Some(path) } else { None };
            summed.into_iter().chain(&limit.per)
        });
        let may_refuse =
            |entry: &toolgate_inspect::Entry| entry.action == toolgate_inspect::Action::Deny;
        let refuses_by_inspection =
            rule.inspect.iter().any(|each| each.side == Side::Arguments && may_refuse(&each.entry));
        let knows_enough = match self.known {
            Known::ValuesExcept(_) => true,
            // An argument that was named may still have been null.
            Known::Names => {
                rule.required_args.is_none()
                    || self
                        .call
                        .facts
                        .and_then(|facts| facts.required_arguments.as_ref())
                        .is_none_or(Vec::is_empty)
            }
            Known::Nothing => rule.required_args.is_none() && rule.only_args.is_none(),
        };
        knows_enough
            && (!refuses_by_inspection || self.covers_all())
            && rule.conditions().all(|condition| self.decides(condition))
            && counted.into_iter().all(|path| self.covers(path))
    }
}
