//! Assembles tool calls from streamed fragments.
//!
//! OpenAI sets `index` in every fragment, and `id` and `name` only in the first. Other providers
//! omit `index`, use the same `index` for every call, or repeat `id` and `name` in each fragment.
//! [`PartialCall::is_continued_by`] handles all of these variants.

use super::adapter::check_field_count;
use crate::codec::json::{Raw, Unescaper};
use crate::protocol::chat_completions::CallFields;
use crate::types::{MAX_CALLS, ToolCall};
use crate::util::error::Result;

use std::collections::HashSet;

#[derive(Default)]
pub struct CallAssembler(Vec<PartialCall>);

#[derive(Default)]
struct PartialCall {
    call: ToolCall,
    index: Option<u64>,
    arguments: Unescaper,
}

impl CallAssembler {
    pub fn add_fragment(&mut self, fragment: Raw) -> Result<()> {
        check_field_count(fragment.iter_members().count())?;
        let fragment = CallFields::parse(fragment);
        match self
            .0
            .iter_mut()
            .rfind(|partial| partial.is_continued_by(&fragment))
        {
            Some(partial) => {
                partial.extend(&fragment);
                check_field_count(partial.call.extra.len())
            }
            None => self.start_call(&fragment),
        }
    }

    pub fn add_complete_call(&mut self, call: Raw) -> Result<()> {
        check_field_count(call.iter_members().count())?;
        self.start_call(&CallFields::parse(call))
    }

    pub fn count_retained_bytes(&self) -> usize {
        let count_bytes = |PartialCall { call, .. }: &PartialCall| {
            let extra: usize = call
                .extra
                .iter()
                .map(|(name, value)| name.len() + value.as_text().len())
                .sum();
            call.id.len() + call.name.len() + call.arguments.len() + extra
        };
        self.0.iter().map(count_bytes).sum()
    }

    /// Returns the assembled calls, each with a unique id.
    pub fn take_calls(&mut self) -> Vec<ToolCall> {
        let mut calls = Vec::<ToolCall>::new();
        for PartialCall { mut call, .. } in self.0.drain(..) {
            // gpt-oss appends special tokens to the name, as in `add<|channel|>commentary`.
            call.name
                .truncate(call.name.find("<|").unwrap_or(call.name.len()));
            // Some providers stream the arguments, and then send them again as a whole.
            if let Some(Ok((first, rest))) = Raw::parse_prefix(&call.arguments)
                && first.is_object()
                && rest.trim() == first.as_text()
            {
                call.arguments = first.as_text().into();
            }
            let is_empty = call.name.is_empty() && call.arguments.is_empty();
            // Some streams repeat a finished call with its id. Without an id, a duplicate may be
            // intentional, for example for a nondeterministic tool.
            let is_repeat = !call.id.is_empty() && calls.contains(&call);
            if !is_empty && !is_repeat {
                calls.push(call);
            }
        }
        let mut ids = HashSet::new();
        for call in &mut calls {
            if call.id.is_empty() || !ids.insert(call.id.clone()) {
                call.id = ToolCall::generate_id();
            }
        }
        calls
    }

    fn start_call(&mut self, fields: &CallFields) -> Result<()> {
        if self.0.len() == MAX_CALLS {
            return Err(ToolCall::build_call_limit_error());
        }
        let mut partial = PartialCall {
            index: fields.index,
            ..PartialCall::default()
        };
        partial.extend(fields);
        self.0.push(partial);
        Ok(())
    }
}

impl PartialCall {
    fn is_continued_by(&self, fragment: &CallFields) -> bool {
        let id = fragment.id.as_string_or_empty();
        let name = fragment.name.as_string_or_empty();
        let has_other_id = !id.is_empty() && !self.call.id.is_empty() && self.call.id != id;

        if fragment.index.is_some() && fragment.index != self.index {
            return false;
        }
        // A fragment without a name continues the arguments.
        if name.is_empty() {
            return fragment.index.is_some() || !has_other_id;
        }
        // A named fragment starts a new call, unless its index or id matches this call.
        if fragment.index.is_none() && id.is_empty() {
            return false;
        }
        let has_other_name = !self.call.name.is_empty() && self.call.name != name;
        let starts_arguments = fragment.arguments.is_object()
            || fragment.arguments.as_string_or_empty().starts_with('{');
        let is_second_call = || {
            let arguments = self.call.arguments.trim_end();
            let is_placeholder = arguments == "{}" && !id.is_empty();
            starts_arguments
                && !is_placeholder
                && arguments.ends_with('}')
                && Raw::parse(arguments).is_ok()
        };
        !has_other_id && !has_other_name && !is_second_call()
    }

    fn extend(&mut self, fragment: &CallFields) {
        if self.call.id.is_empty() {
            self.call.id = fragment.id.as_string_or_empty().into();
        }
        if self.call.name.is_empty() {
            self.call.name = fragment.name.as_string_or_empty().into();
        }
        // Some servers send a `{}` placeholder before the actual arguments.
        if self.call.arguments == "{}" && fragment.arguments.as_string_or_json().starts_with('{') {
            self.call.arguments.clear();
        }
        if fragment.arguments.is_string() {
            self.call.arguments += &self.arguments.push(fragment.arguments.as_escaped_str());
        } else if !fragment.arguments.is_null() {
            self.call.arguments += fragment.arguments.as_text();
        }
        for (name, value) in fragment.extra.iter() {
            self.call.extra.set(name.to_string(), value);
        }
    }
}

#[test]
fn assembler_handles_every_index_and_id_convention() {
    use crate::object;
    crate::util::seeded::check_property(|random| {
        let mut expected = Vec::new();
        for _ in 0..=random.generate_below(3) {
            let arguments = serde_json::json!({"x": random.generate_text()}).to_string();
            expected.push((random.choose_item(&["a", "b"]), arguments));
        }
        let has_ids = random.generate_bool();
        let repeats_names = random.generate_bool() && has_ids;
        let indexing = random.generate_below(4);

        let mut assembler = CallAssembler::default();
        for (number, (name, arguments)) in expected.iter().enumerate() {
            let index = [None, Some(number), Some(number + 1), has_ids.then_some(0)][indexing];
            let id = has_ids.then(|| format!("id{number}"));
            let first = object! {"index": index, "id": id, "function": object! {"name": name}};
            assembler.add_fragment(first.as_raw()).unwrap();
            for chunk in random.split_text(arguments) {
                let id = id.as_ref().filter(|_| repeats_names);
                let function = object! {"name": repeats_names.then_some(name), "arguments": chunk};
                let next = object! {"index": index, "id": id, "function": function};
                assembler.add_fragment(next.as_raw()).unwrap();
            }
        }
        let calls = assembler.take_calls();
        let actual = calls
            .iter()
            .map(|call| (call.name.as_str(), call.arguments.clone()));
        assert!(actual.eq(expected), "{calls:?}");
    });
}
