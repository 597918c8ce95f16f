//! Values on their way into a realm and out of it.

use std::borrow::Cow;
use std::ffi::c_int;
use std::slice::Iter;

use rquickjs::qjs::{self, JSValue};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Abrupt, Held, Hook, Realm, meter};

/// A little more than the deepest event. It also ends a cycle.
const DEEPEST: usize = 260;
/// What each value counts as, besides its text.
const BYTES_PER_TOKEN: usize = 4;
const PLAIN_OBJECT: qjs::JSClassID = 1;

/// A value is a token, followed by the values within it. The list is flat, so that reading a stored
/// one takes no recursion. States are stored in this form, so the order of the variants is fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Token<'a> {
    Undefined,
    Null,
    Bool(bool),
    Number(f64),
    BigInt(i64),
    /// The digits of one beyond 64 bits.
    LongBigInt(#[serde(borrow)] Cow<'a, str>),
    Decimal(#[serde(borrow)] Cow<'a, str>),
    Text(#[serde(borrow)] Cow<'a, str>),
    /// Milliseconds since the epoch.
    Date(f64),
    Array(usize),
    /// So many members follow, each a name and a value.
    Object(usize),
    /// So many entries follow, each a key and a value.
    Map(usize),
    Set(usize),
}

pub type Tokens<'a> = SmallVec<[Token<'a>; 4]>;

struct Out {
    tokens: Tokens<'static>,
    bytes_left: usize,
    most_bytes: usize,
}

impl Out {
    #[inline]
    fn push(&mut self, token: Token<'static>) -> Result<(), Abrupt> {
        let text = match &token {
            Token::Text(text) | Token::Decimal(text) | Token::LongBigInt(text) => text.len(),
            _ => 0,
        };
        let Some(left) = self.bytes_left.checked_sub(BYTES_PER_TOKEN + text) else {
            let most = self.most_bytes >> 10;
            return Err(Abrupt::Refused(format!("it gives or keeps more than {most} KiB")));
        };
        self.bytes_left = left;
        self.tokens.push(token);
        Ok(())
    }
}

fn check(status: c_int) -> Result<c_int, Abrupt> {
    if status < 0 { Err(Abrupt::Exception) } else { Ok(status) }
}

fn deeper(depth: usize) -> Result<usize, Abrupt> {
    let refusal = || Abrupt::Refused("a value holds itself, or is nested too deep".to_owned());
    (depth < DEEPEST).then_some(depth + 1).ok_or_else(refusal)
}

impl Realm {
    /// Makes the value that the next tokens spell.
    pub(super) fn bring_in(
        &self,
        rest: &mut Iter<Token<'_>>,
        depth: usize,
    ) -> Result<Held, Abrupt> {
        let context = self.context;
        let token =
            rest.next().ok_or_else(|| Abrupt::Refused("its state is damaged".to_owned()))?;
        let mut list = |count| self.array((0..count).map(|_| self.bring_in(rest, deeper(depth)?)));
        match *token {
            Token::Undefined => self.held(qjs::JS_UNDEFINED),
            Token::Null => self.held(qjs::JS_NULL),
            Token::Bool(truth) => self.held(if truth { qjs::JS_TRUE } else { qjs::JS_FALSE }),
            Token::Number(number) => self.held(unsafe { qjs::JS_NewNumber(context, number) }),
            Token::BigInt(integer) => self.held(unsafe { qjs::JS_NewBigInt64(context, integer) }),
            Token::Date(millis) => self.held(unsafe { qjs::JS_NewDate(context, millis) }),
            Token::Text(ref text) => self.string(text),
            Token::LongBigInt(ref digits) => self.through(Hook::MakeBigInt, &self.string(digits)?),
            Token::Decimal(ref digits) => self.through(Hook::MakeDecimal, &self.string(digits)?),
            Token::Array(count) => list(count),
            Token::Map(count) => self.through(Hook::MakeMap, &list(count.saturating_mul(2))?),
            Token::Set(count) => self.through(Hook::MakeSet, &list(count)?),
            Token::Object(count) => self.object(count, rest, deeper(depth)?),
        }
    }

    fn through(&self, hook: Hook, value: &Held) -> Result<Held, Abrupt> {
        self.apply(self.hook(hook)?.1, &mut [value.1])
    }

    fn string(&self, text: &str) -> Result<Held, Abrupt> {
        let bytes = text.len() as qjs::size_t;
        self.held(unsafe { qjs::JS_NewStringLen(self.context, text.as_ptr().cast(), bytes) })
    }

    pub(super) fn array(
        &self,
        elements: impl Iterator<Item = Result<Held, Abrupt>>,
    ) -> Result<Held, Abrupt> {
        let elements = elements.collect::<Result<Vec<_>, _>>()?;
        let values = Vec::from_iter(elements.into_iter().map(Held::into_raw));
        // The array takes the values over.
        self.held(unsafe {
            qjs::JS_NewArrayFrom(self.context, values.len() as c_int, values.as_ptr())
        })
    }

    fn object(
        &self,
        members: usize,
        rest: &mut Iter<Token<'_>>,
        depth: usize,
    ) -> Result<Held, Abrupt> {
        let (context, flags) = (self.context, qjs::JS_PROP_C_W_E as c_int);
        let object = self.held(unsafe { qjs::JS_NewObject(context) })?;
        for _ in 0..members {
            let (name, value) = (self.bring_in(rest, depth)?, self.bring_in(rest, depth)?);
            let atom = unsafe { qjs::JS_ValueToAtom(context, name.1) };
            if atom == qjs::JS_ATOM_NULL {
                return Err(Abrupt::Exception);
            }
            // Defining, unlike setting, makes `__proto__` a member like any other.
            let status = unsafe {
                qjs::JS_DefinePropertyValue(context, object.1, atom, value.into_raw(), flags)
            };
            unsafe { qjs::JS_FreeAtom(context, atom) };
            check(status)?;
        }
        Ok(object)
    }

    /// As `String(value)`. Half a surrogate pair is replaced.
    pub(super) fn text(&self, value: JSValue) -> Result<String, Abrupt> {
        let mut length = 0;
        let start = unsafe { qjs::JS_ToCStringLen2(self.context, &raw mut length, value, false) };
        if start.is_null() {
            return Err(Abrupt::Exception);
        }
        // SAFETY: QuickJS lends so many bytes until they are freed.
        let bytes = unsafe { std::slice::from_raw_parts(start.cast(), length as usize) };
        let text = String::from_utf8_lossy(bytes).into_owned();
        unsafe { qjs::JS_FreeCString(self.context, start) };
        Ok(text)
    }

    #[inline]
    pub(super) fn take_out(
        &self,
        value: &Held,
        most_bytes: usize,
    ) -> Result<Tokens<'static>, Abrupt> {
        let mut out = Out { tokens: Tokens::new(), bytes_left: most_bytes, most_bytes };
        self.spell(value, &mut out, 0).map(|()| out.tokens)
    }

    fn spell(&self, held: &Held, out: &mut Out, depth: usize) -> Result<(), Abrupt> {
        let value = held.1;
        // SAFETY: each reading is that of the tag.
        let token = match unsafe { qjs::JS_VALUE_GET_TAG(value) } {
            qjs::JS_TAG_UNDEFINED => Token::Undefined,
            qjs::JS_TAG_NULL => Token::Null,
            qjs::JS_TAG_BOOL => Token::Bool(unsafe { qjs::JS_VALUE_GET_BOOL(value) }),
            qjs::JS_TAG_INT => Token::Number(unsafe { qjs::JS_VALUE_GET_INT(value) }.into()),
            qjs::JS_TAG_SHORT_BIG_INT => {
                let mut integer = 0;
                check(unsafe { qjs::JS_ToBigInt64(self.context, &raw mut integer, value) })?;
                Token::BigInt(integer)
            }
            qjs::JS_TAG_BIG_INT => {
                let digits = self.text(value)?;
                digits.parse().map_or(Token::LongBigInt(digits.into()), Token::BigInt)
            }
            qjs::JS_TAG_OBJECT => return self.spell_object(held, out, deeper(depth)?),
            _ if meter::is_text(value) => Token::Text(self.text(value)?.into()),
            _ if unsafe { qjs::JS_IsNumber(value) } => {
                Token::Number(unsafe { qjs::JS_VALUE_GET_FLOAT64(value) })
            }
            _ => return Err(Abrupt::Refused("a symbol cannot be given or kept".to_owned())),
        };
        out.push(token)
    }

    fn spell_object(&self, held: &Held, out: &mut Out, depth: usize) -> Result<(), Abrupt> {
        let (context, value) = (self.context, held.1);
        if unsafe { qjs::JS_IsArray(value) } {
            self.spell_list(held, Token::Array, out, depth)
        } else if unsafe { qjs::JS_IsMap(value) } {
            let entries = |count| Token::Map(count / 2);
            self.spell_list(&self.through(Hook::Flatten, held)?, entries, out, depth)
        } else if unsafe { qjs::JS_IsSet(value) } {
            self.spell_list(&self.through(Hook::Flatten, held)?, Token::Set, out, depth)
        } else if unsafe { qjs::JS_IsDate(value) } {
            let mut millis = 0.0;
            check(unsafe { qjs::JS_ToFloat64(context, &raw mut millis, value) })?;
            out.push(Token::Date(millis))
        } else if unsafe { qjs::JS_GetClassID(value) } != PLAIN_OBJECT {
            Err(Abrupt::Refused(
                "a function, a promise or the like cannot be given or kept: use plain objects, \
                 arrays, Map, Set, Date and Decimal"
                    .to_owned(),
            ))
        } else if let class = self.hook(Hook::Decimal)?
            && check(unsafe { qjs::JS_IsInstanceOf(context, value, class.1) })? > 0
        {
            out.push(Token::Decimal(self.text(value)?.into()))
        } else {
            self.spell_members(held, out, depth)
        }
    }

    fn spell_list(
        &self,
        array: &Held,
        head: fn(usize) -> Token<'static>,
        out: &mut Out,
        depth: usize,
    ) -> Result<(), Abrupt> {
        let mut length = 0;
        check(unsafe { qjs::JS_GetLength(self.context, array.1, &raw mut length) })?;
        out.push(head(length as usize))?;
        (0..length as u32).try_for_each(|index| {
            let element = unsafe { qjs::JS_GetPropertyUint32(self.context, array.1, index) };
            self.spell(&self.held(element)?, out, depth)
        })
    }

    fn spell_members(&self, object: &Held, out: &mut Out, depth: usize) -> Result<(), Abrupt> {
        let (context, mut names, mut count) = (self.context, std::ptr::null_mut(), 0);
        let flags = (qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_ENUM_ONLY) as c_int;
        check(unsafe {
            qjs::JS_GetOwnPropertyNames(context, &raw mut names, &raw mut count, object.1, flags)
        })?;
        let spelled = out.push(Token::Object(count as usize)).and_then(|()| {
            (0..count as usize).try_for_each(|index| {
                // SAFETY: there are `count` names.
                let atom = unsafe { (*names.add(index)).atom };
                let name = self.held(unsafe { qjs::JS_AtomToString(context, atom) })?;
                let value = self.held(unsafe { qjs::JS_GetProperty(context, object.1, atom) })?;
                self.spell(&name, out, depth).and_then(|()| self.spell(&value, out, depth))
            })
        });
        unsafe { qjs::JS_FreePropertyEnum(context, names, count) };
        spelled
    }
}
