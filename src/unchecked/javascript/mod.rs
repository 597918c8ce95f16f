//! QuickJS, behind one call that takes values, gives a value, and stops at a count of steps or bytes.

mod crossing;
mod meter;

use std::collections::HashMap;
use std::ffi::{CStr, c_int, c_void};
use std::rc::Rc;

use rquickjs::qjs::{self, JSContext, JSValue};
use smallvec::SmallVec;

pub use self::crossing::{Token, Tokens};
use self::meter::Meter;

/// Well within a thread's 2 MB, below the deepest expression.
const STACK_BYTES: qjs::size_t = 512 << 10;
/// For reading where a call was when it passed a limit.
const FOR_A_TRACE: Limits = Limits { steps: 1 << 20, bytes: 1 << 20 };
/// More than QuickJS has.
const CLASSES: u32 = 256;
/// The command of `js_std_cmd` that takes the trace of the last exception out of the context.
const TAKE_TRACE: c_int = 2;
/// How traces name the code of a call.
const FILE: &CStr = c"code";

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub steps: u64,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Steps,
    Memory,
}

/// Why a call gave no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub cause: Cause,
    /// In the function's source, from 1.
    pub line: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Thrown(String),
    Passed(Limit),
}

/// The text of one function expression, and a hash of it.
#[derive(Clone, Debug)]
pub struct Source {
    text: String,
    hash: u128,
    own_lines: u64,
}

impl Source {
    /// No exception is blamed on what follows its `own_lines`.
    pub fn new(text: String, own_lines: u64) -> Self {
        Self { hash: xxhash_rust::xxh3::xxh3_128(text.as_bytes()), text, own_lines }
    }
}

/// What the prelude gives, in this order.
#[derive(Clone, Copy)]
enum Hook {
    /// The class.
    Decimal,
    MakeDecimal,
    MakeBigInt,
    /// Of an array of keys and values by turns.
    MakeMap,
    MakeSet,
    /// The inverse of those two.
    Flatten,
}

/// What went wrong within a call: QuickJS holds an exception, or a value cannot cross.
enum Abrupt {
    Exception,
    Refused(String),
}

/// A value that is freed when dropped. It must not outlive its realm.
struct Held(*mut JSContext, JSValue);

impl Held {
    fn into_raw(self) -> JSValue {
        std::mem::ManuallyDrop::new(self).1
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it owns one reference, and its realm is alive.
        unsafe {
            if qjs::JS_VALUE_HAS_REF_COUNT(self.1) {
                qjs::JS_FreeValue(self.0, self.1);
            }
        }
    }
}

/// One runtime with one context, which stays on its thread.
///
/// SAFETY, for each call into QuickJS here and in `crossing`: the context lives as long as the meter,
/// and each value that is passed belongs to it and is held meanwhile.
pub struct Realm {
    context: *mut JSContext,
    /// It lives until the realm ends, as do the functions.
    hooks: JSValue,
    functions: HashMap<u128, JSValue, foldhash::fast::FixedState>,
    is_spoiled: bool,
    /// QuickJS points to it, which a `Box` would not allow.
    meter: Rc<Meter>,
}

impl Realm {
    /// `prelude` is a function expression. It gets `metered` and the prototypes of all built-in
    /// classes, and gives the [hooks](Hook).
    pub fn new(prelude: &str) -> Result<Self, Stop> {
        let meter = Rc::new(Meter::unlimited());
        let opaque = Rc::as_ptr(&meter).cast_mut().cast::<c_void>();
        let options = qjs::JSRuntimeOptions {
            version: qjs::JS_RUNTIME_OPTIONS_VERSION as c_int,
            malloc_functions: &raw const meter::ALLOCATOR,
            malloc_opaque: opaque,
            random_bytes: None,
            random_opaque: std::ptr::null_mut(),
        };
        let runtime = unsafe { qjs::JS_NewRuntime3(&raw const options) };
        let context = (!runtime.is_null()).then(|| unsafe { qjs::JS_NewContext(runtime) });
        let Some(context) = context.filter(|context| !context.is_null()) else {
            return Err(Stop { cause: Cause::Passed(Limit::Memory), line: None });
        };
        unsafe {
            qjs::JS_SetContextOpaque(context, opaque);
            qjs::JS_SetInterruptHandler(runtime, Some(meter::poll), opaque);
            qjs::JS_SetMaxStackSize(runtime, STACK_BYTES);
        }
        let (hooks, functions) = (qjs::JS_UNDEFINED, HashMap::default());
        let mut realm = Self { context, hooks, functions, is_spoiled: false, meter };
        match realm.run_prelude(prelude).map(Held::into_raw) {
            Ok(hooks) => realm.hooks = hooks,
            Err(abrupt) => return Err(realm.explain(abrupt, 0)),
        }
        Ok(realm)
    }

    fn run_prelude(&self, prelude: &str) -> Result<Held, Abrupt> {
        let context = self.context;
        let runtime = unsafe { qjs::JS_GetRuntime(context) };
        let classes = (1..CLASSES).filter(|id| unsafe { qjs::JS_IsRegisteredClass(runtime, *id) });
        let prototypes =
            self.array(classes.map(|id| self.held(unsafe { qjs::JS_GetClassProto(context, id) })))?;
        let (name, kind) = (c"metered".as_ptr(), qjs::JSCFunctionEnum_JS_CFUNC_generic);
        let metered = self.held(unsafe {
            qjs::JS_NewCFunction2(context, Some(meter::metered), name, 2, kind, 0)
        })?;
        self.apply(self.evaluate(prelude, c"prelude")?.1, &mut [metered.1, prototypes.1])
    }

    /// Runs none of it. A syntax error is blamed on its line, wherever that is.
    pub fn compile(&mut self, source: &Source, limits: Limits) -> Result<(), Stop> {
        unsafe { qjs::JS_UpdateStackTop(qjs::JS_GetRuntime(self.context)) };
        self.function(source, limits).map(drop).map_err(|abrupt| self.explain(abrupt, u64::MAX))
    }

    /// Compiles the function if it is new here. The result may take about `most_result_bytes`.
    // The stack is measured from here, so this frame must be the same for every caller.
    #[inline(never)]
    pub fn call(
        &mut self,
        source: &Source,
        arguments: &[Token<'_>],
        (limits, most_result_bytes): (Limits, usize),
    ) -> Result<Tokens<'static>, Stop> {
        let runtime = unsafe { qjs::JS_GetRuntime(self.context) };
        unsafe { qjs::JS_UpdateStackTop(runtime) };
        let outcome = self.function(source, limits).and_then(|function| {
            self.meter.start(limits);
            let (mut rest, mut held) = (arguments.iter(), SmallVec::<[Held; 6]>::new());
            while rest.len() > 0 {
                held.push(self.bring_in(&mut rest, 0)?);
            }
            let mut values = SmallVec::<[JSValue; 6]>::from_iter(held.iter().map(|it| it.1));
            self.take_out(&self.apply(function, &mut values)?, most_result_bytes)
        });
        let outcome = match (outcome, self.meter.passed()) {
            (Ok(tokens), None) => Ok(tokens),
            // It caught the error of an allocation, or ended before the next poll.
            (Ok(_), Some(limit)) => Err(Stop { cause: Cause::Passed(limit), line: None }),
            (Err(abrupt), _) => Err(self.explain(abrupt, source.own_lines)),
        };
        drop(self.take_trace());
        // No job is ever run.
        self.is_spoiled |= unsafe { qjs::JS_IsJobPending(runtime) }
            || matches!(outcome, Err(Stop { cause: Cause::Passed(_), .. }));
        outcome
    }

    /// Whether it is fit for another call, and holds no more than this.
    pub fn is_reusable_within(&self, bytes: usize) -> bool {
        !self.is_spoiled && self.meter.bytes() <= bytes
    }

    #[inline]
    fn function(&mut self, source: &Source, limits: Limits) -> Result<JSValue, Abrupt> {
        if let Some(function) = self.functions.get(&source.hash) {
            return Ok(*function);
        }
        self.meter.start(limits);
        // Text that closes its own function could run, and keep, anything.
        self.is_spoiled = true;
        let function = self.evaluate(&format!("({})", source.text), FILE)?;
        if !unsafe { qjs::JS_IsFunction(self.context, function.1) }
            || self.text(function.1)? != source.text
        {
            return Err(Abrupt::Refused("SyntaxError: a `}` closes nothing".to_owned()));
        }
        self.is_spoiled = self.meter.passed().is_some();
        Ok(*self.functions.entry(source.hash).or_insert(function.into_raw()))
    }

    fn evaluate(&self, text: &str, file: &CStr) -> Result<Held, Abrupt> {
        let (ended, bytes) = (format!("{text}\0"), text.len() as qjs::size_t);
        let flags = (qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_STRICT) as c_int;
        self.held(unsafe {
            qjs::JS_Eval(self.context, ended.as_ptr().cast(), bytes, file.as_ptr(), flags)
        })
    }

    /// Takes over what QuickJS returned.
    #[inline]
    fn held(&self, value: JSValue) -> Result<Held, Abrupt> {
        match unsafe { qjs::JS_IsException(value) } {
            true => Err(Abrupt::Exception),
            false => Ok(Held(self.context, value)),
        }
    }

    #[inline]
    fn apply(&self, function: JSValue, arguments: &mut [JSValue]) -> Result<Held, Abrupt> {
        let (count, values) = (arguments.len() as c_int, arguments.as_mut_ptr());
        self.held(unsafe { qjs::JS_Call(self.context, function, qjs::JS_UNDEFINED, count, values) })
    }

    fn hook(&self, hook: Hook) -> Result<Held, Abrupt> {
        self.held(unsafe { qjs::JS_GetPropertyUint32(self.context, self.hooks, hook as u32) })
    }

    fn take_trace(&self) -> Held {
        let mut trace = qjs::JS_UNDEFINED;
        unsafe { qjs::js_std_cmd(TAKE_TRACE, self.context, &raw mut trace) };
        Held(self.context, trace)
    }

    fn take_exception(&self) -> Held {
        Held(self.context, unsafe { qjs::JS_GetException(self.context) })
    }

    #[cold]
    fn explain(&self, abrupt: Abrupt, own_lines: u64) -> Stop {
        let (thrown, mut trace) = (self.take_exception(), self.take_trace());
        let message = match abrupt {
            Abrupt::Refused(message) => {
                trace = Held(self.context, qjs::JS_UNDEFINED);
                message
            }
            Abrupt::Exception if self.meter.passed().is_some() => String::new(),
            Abrupt::Exception => self.text(thrown.1).unwrap_or_else(|_| "an exception".to_owned()),
        };
        let passed = self.meter.passed();
        if passed.is_some() {
            self.meter.start(FOR_A_TRACE);
        }
        if unsafe { qjs::JS_IsError(thrown.1) } {
            let own = unsafe { qjs::JS_GetPropertyStr(self.context, thrown.1, c"stack".as_ptr()) };
            trace = self.held(own).unwrap_or(trace);
        }
        let trace = meter::is_text(trace.1).then(|| self.text(trace.1).ok()).flatten();
        drop(self.take_exception());
        let cause = passed.or(self.meter.passed()).map_or(Cause::Thrown(message), Cause::Passed);
        Stop { cause, line: trace.and_then(|trace| innermost_line(&trace, own_lines)) }
    }
}

/// Frames read `at name (code:3:14)`, the innermost first.
fn innermost_line(trace: &str, own_lines: u64) -> Option<u64> {
    let file = format!("{}:", FILE.to_str().ok()?);
    let line = |place: &str| place.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok();
    trace.split(&file).skip(1).filter_map(line).find(|line| *line <= own_lines)
}
