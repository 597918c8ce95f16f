//! Why some text is not an event.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The offset in the text. It is the text's length if that ended too soon.
    pub at: usize,
    pub problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("an event must be a JSON object, such as {{\"value\": 1}}")]
    NotAnObject,
    #[error("expected a field name in double quotes")]
    ExpectedName,
    #[error("expected `:` after the field name")]
    ExpectedColon,
    #[error("expected a value: text in double quotes, a number, true, false, null, `[` or `{{`")]
    ExpectedValue,
    #[error("expected `,` or `}}`")]
    ExpectedCommaOrBrace,
    #[error("expected `,` or `]`")]
    ExpectedCommaOrBracket,
    #[error(
        "expected the line to end after the event; events with commas between need `[` and `]`"
    )]
    TextAfterEvent,
    #[error("the JSON stops before it is complete; check that it was not cut off")]
    CutOff,
    #[error("the text has no closing quote on its line; write a line break in text as \\n")]
    UnclosedText,
    #[error("text holds a raw control character; escape it, as in \\t or \\u0000")]
    ControlCharacter,
    #[error("JSON has no such escape; write a backslash as \\\\")]
    BadEscape,
    #[error("a \\u escape is a lone surrogate, half of a character; send both halves or neither")]
    LoneSurrogate,
    #[error("a number must look like 12, -0.5 or 1e3, with no leading zero; else put it in quotes")]
    BadNumber,
    #[error("a number is beyond the range of a double (1.8e308); send it in quotes")]
    NumberOutOfRange,
    #[error("the event is nested too deeply")]
    TooDeep,
    #[error("a batch holds less than 4 GiB of events; split it")]
    BatchTooLarge,
}

impl Problem {
    #[cold]
    pub fn at(self, at: usize) -> Fault {
        Fault { at, problem: self }
    }

    /// Whether quotes and brackets can still be trusted to show where the faulty value ends.
    pub fn leaves_structure(self) -> bool {
        matches!(
            self,
            Self::NotAnObject
                | Self::ExpectedValue
                | Self::ControlCharacter
                | Self::BadEscape
                | Self::LoneSurrogate
                | Self::BadNumber
                | Self::NumberOutOfRange
                | Self::TooDeep
        )
    }
}
