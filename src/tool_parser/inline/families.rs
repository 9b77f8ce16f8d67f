//! The tool call markup of each model family, as parsed by llama.cpp and vLLM.

pub struct Family {
    /// The tags that can start the family's calls.
    pub start_tags: &'static [&'static str],
    /// The other tags that enclose the calls.
    pub enclosing_tags: &'static [&'static str],
    pub syntax: Syntax,
}

pub enum Syntax {
    /// `{"name": …, "arguments": …}`, or an array of such objects.
    Json,
    /// `PREFIX name SEPARATORS {…}`. The object may have unquoted keys and non-JSON string
    /// delimiters.
    NameAndObject {
        prefix: &'static str,
        separators: &'static [&'static str],
    },
    /// `CALL name> PARAMETER key>value PARAMETER_END … CALL_END`.
    Elements {
        call: [&'static str; 2],
        parameter: [&'static str; 2],
    },
    /// `name <arg_key>key</arg_key> <arg_value>value</arg_value> … </tool_call>`.
    KeysAndValues,
    /// `[name(key="value"), …]`.
    Python,
}

use Syntax::{Elements, Json, KeysAndValues, NameAndObject, Python};

pub const FAMILIES: &[Family] = &[
    // Hermes, Qwen 2.5 and 3, Granite, Llama 3, Mistral, Phi, and LM Studio's default format.
    Family {
        start_tags: &[
            "<tool_call>",
            "<|tool_call|>",
            "<|python_tag|>",
            "[TOOL_CALLS]",
            "[TOOL_REQUEST]",
        ],
        enclosing_tags: &[
            "</tool_call>",
            "<|/tool_call|>",
            "[END_TOOL_REQUEST]",
            "<|eom_id|>",
        ],
        syntax: Json,
    },
    // Qwen Coder, Qwen 3.5, Nemotron, Seed.
    Family {
        start_tags: &["<function=", "<seed:tool_call>"],
        enclosing_tags: &["</seed:tool_call>"],
        syntax: Elements {
            call: ["<function=", "</function>"],
            parameter: ["<parameter=", "</parameter>"],
        },
    },
    // MiniMax.
    Family {
        start_tags: &["<minimax:tool_call>"],
        enclosing_tags: &["</minimax:tool_call>"],
        syntax: Elements {
            call: ["<invoke name=", "</invoke>"],
            parameter: ["<parameter name=", "</parameter>"],
        },
    },
    // DeepSeek V3.2 and V4.
    Family {
        start_tags: &[
            "<｜DSML｜function_calls>",
            "<｜DSML｜tool_calls>",
            "<｜DSML｜invoke name=",
        ],
        enclosing_tags: &["</｜DSML｜function_calls>", "</｜DSML｜tool_calls>"],
        syntax: Elements {
            call: ["<｜DSML｜invoke name=", "</｜DSML｜invoke>"],
            parameter: ["<｜DSML｜parameter name=", "</｜DSML｜parameter>"],
        },
    },
    // DeepSeek V4.1.
    Family {
        start_tags: &["<｜DSML｜ calls>"],
        enclosing_tags: &["</｜DSML｜ calls>"],
        syntax: Elements {
            call: ["<｜DSML｜ invoke name=", "</｜DSML｜ invoke>"],
            parameter: ["<｜DSML｜ parameter name=", "</｜DSML｜ parameter>"],
        },
    },
    // DeepSeek V3.1, and newer Mistral.
    Family {
        start_tags: &["<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"],
        enclosing_tags: &["<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"],
        syntax: NameAndObject {
            prefix: "",
            separators: &["<｜tool▁sep｜>", "[ARGS]"],
        },
    },
    // DeepSeek V3 and R1.
    Family {
        start_tags: &[],
        enclosing_tags: &["```<｜tool▁call▁end｜>"],
        syntax: NameAndObject {
            prefix: "function<｜tool▁sep｜>",
            separators: &["```json"],
        },
    },
    // Kimi.
    Family {
        start_tags: &["<|tool_calls_section_begin|>", "<|tool_call_begin|>"],
        enclosing_tags: &["<|tool_call_end|>", "<|tool_calls_section_end|>"],
        syntax: NameAndObject {
            prefix: "functions.",
            separators: &["<|tool_call_argument_begin|>"],
        },
    },
    // gpt-oss.
    Family {
        start_tags: &["<|start|>assistant", "<|channel|>commentary"],
        enclosing_tags: &["<|call|>"],
        syntax: NameAndObject {
            prefix: "to=functions.",
            separators: &[
                "<|channel|>commentary",
                "<|constrain|>",
                "json",
                "<|message|>",
            ],
        },
    },
    // Gemma 4, and FunctionGemma.
    Family {
        start_tags: &["<|tool_call>", "<start_function_call>"],
        enclosing_tags: &["<tool_call|>", "<end_function_call>"],
        syntax: NameAndObject {
            prefix: "call:",
            separators: &[],
        },
    },
    // GLM.
    Family {
        start_tags: &[],
        enclosing_tags: &[],
        syntax: KeysAndValues,
    },
    // LFM2, and Llama 3.2 and 4, which have no tag.
    Family {
        start_tags: &["<|tool_call_start|>"],
        enclosing_tags: &["<|tool_call_end|>"],
        syntax: Python,
    },
];

pub fn get_opening_tags() -> impl Iterator<Item = &'static str> {
    FAMILIES
        .iter()
        .flat_map(|family| family.start_tags)
        .copied()
}

/// Returns the tags that enclose a call but are not part of its syntax.
pub fn get_surrounding_tags() -> impl Iterator<Item = &'static str> {
    let enclosing = FAMILIES
        .iter()
        .flat_map(|family| family.enclosing_tags)
        .copied();
    get_opening_tags()
        .filter(|tag| !tag.ends_with('='))
        .chain(enclosing)
}
