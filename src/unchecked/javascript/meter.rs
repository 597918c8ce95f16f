//! Counts the steps and the memory of a realm, and owns all that memory.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use rquickjs::qjs::{self, JSContext, JSValue, size_t};

use super::{Limit, Limits};

/// QuickJS asks whether to go on after so many jumps and calls, or steps of one regular expression.
const STEPS_PER_POLL: u64 = 10_000;
/// QuickJS cuts small values from blocks of up to this size. How often it asks for one depends on
/// the gaps that earlier calls left, so those cost no steps.
const ARENA_BYTES: usize = 4096;
const BYTES_PER_STEP: usize = 64;
/// What a call of a metered built-in costs, whatever its operands.
const STEPS_PER_BUILT_IN: u64 = 10;
/// Of a search, which may compare each character of a text with each of another.
const COMPARISONS_PER_STEP: u64 = 512;
/// A large BigInt is QuickJS's own header, a count, and that many limbs of 4 bytes.
const LIMB_COUNT_AT: usize = 8;
const LIMBS_AT: usize = 12;

/// Leads each allocation. All of them are in one list.
#[repr(C, align(16))]
struct Block {
    older: *mut Block,
    newer: *mut Block,
    bytes: usize,
}

pub struct Meter {
    steps_left: Cell<u64>,
    bytes: Cell<usize>,
    most_bytes: Cell<usize>,
    passed: Cell<Option<Limit>>,
    newest: Cell<*mut Block>,
    /// The last allocation, until it is known whether it is a BigInt.
    unexamined: Cell<*mut Block>,
}

pub static ALLOCATOR: qjs::JSMallocFunctions = qjs::JSMallocFunctions {
    js_calloc: Some(allocate_zeroed),
    js_malloc: Some(allocate),
    js_free: Some(free),
    js_realloc: Some(reallocate),
    js_malloc_usable_size: Some(usable_size),
};

impl Meter {
    pub fn unlimited() -> Self {
        Self {
            steps_left: Cell::new(u64::MAX),
            bytes: Cell::new(0),
            most_bytes: Cell::new(usize::MAX),
            passed: Cell::new(None),
            newest: Cell::new(null_mut()),
            unexamined: Cell::new(null_mut()),
        }
    }

    /// What is allocated already does not count.
    pub fn start(&self, limits: Limits) {
        self.steps_left.set(limits.steps);
        self.most_bytes.set(self.bytes.get().saturating_add(limits.bytes));
        self.passed.set(None);
        self.unexamined.set(null_mut());
    }

    pub fn passed(&self) -> Option<Limit> {
        self.passed.get()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    fn pass(&self, limit: Limit) {
        self.passed.set(self.passed.get().or(Some(limit)));
    }

    /// Tells whether the call may go on.
    fn spend(&self, steps: u64) -> bool {
        match self.steps_left.get().checked_sub(steps) {
            Some(left) => self.steps_left.set(left),
            None => self.pass(Limit::Steps),
        }
        self.passed.get().is_none()
    }

    /// Arithmetic on a BigInt takes up to the square of its length, and QuickJS counts none of it.
    fn charge_for_big_int(&self) {
        let block = self.unexamined.replace(null_mut());
        if block.is_null() {
            return;
        }
        // SAFETY: `allocate` has zeroed these bytes, and each hook calls this before it frees a block.
        let (bytes, limbs) =
            unsafe { ((*block).bytes, block.add(1).byte_add(LIMB_COUNT_AT).cast::<u32>().read()) };
        if bytes == LIMBS_AT + 4 * limbs as usize {
            self.spend(u64::from(limbs).pow(2) / COMPARISONS_PER_STEP);
        }
    }

    /// Whether a block may grow from one size to the other.
    fn admits(&self, old: usize, new: usize) -> bool {
        self.charge_for_big_int();
        let more = new.saturating_sub(old);
        if self.bytes.get().saturating_add(more) > self.most_bytes.get() {
            self.pass(Limit::Memory);
            return false;
        }
        // The exception that ends a call needs small blocks.
        new <= ARENA_BYTES || more == 0 || self.spend((more / BYTES_PER_STEP) as u64)
    }

    /// # Safety
    /// `block` is an allocation of [`layout`] for `bytes`, and is in no list.
    unsafe fn link(&self, block: *mut Block, bytes: usize) -> *mut c_void {
        let older = self.newest.replace(block);
        self.bytes.set(self.bytes.get() + bytes);
        // SAFETY: by the contract, and all blocks in the list are live.
        unsafe {
            block.write(Block { older, newer: null_mut(), bytes });
            if !older.is_null() {
                (*older).newer = block;
            }
            block.add(1).cast()
        }
    }

    /// # Safety
    /// `block` is in this meter's list.
    unsafe fn unlink(&self, block: *mut Block) -> Layout {
        // SAFETY: all blocks in the list are live, and each had a valid layout.
        unsafe {
            let Block { older, newer, bytes } = block.read();
            if !older.is_null() {
                (*older).newer = newer;
            }
            if newer.is_null() {
                self.newest.set(older)
            } else {
                (*newer).older = older
            }
            self.bytes.set(self.bytes.get() - bytes);
            Layout::from_size_align_unchecked(size_of::<Block>() + bytes, align_of::<Block>())
        }
    }
}

/// This is how a realm ends. `JS_FreeRuntime` would abort the process over any value that a call
/// leaked as it ran out of memory.
impl Drop for Meter {
    fn drop(&mut self) {
        while let block = self.newest.get()
            && !block.is_null()
        {
            // SAFETY: it is in the list, and the realm that used it is gone.
            unsafe { alloc::dealloc(block.cast(), self.unlink(block)) };
        }
    }
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(size_of::<Block>())?, align_of::<Block>()).ok()
}

// SAFETY, for all hooks: QuickJS passes the realm's meter, which outlives it, and only pointers that
// `link` gave.

unsafe extern "C" fn allocate(meter: *mut c_void, bytes: size_t) -> *mut c_void {
    let (meter, bytes) = (unsafe { &*meter.cast::<Meter>() }, bytes as usize);
    let Some(layout) = layout(bytes).filter(|_| meter.admits(0, bytes)) else { return null_mut() };
    let block = unsafe { alloc::alloc(layout) }.cast::<Block>();
    if block.is_null() {
        return null_mut();
    }
    let data = unsafe { meter.link(block, bytes) };
    if bytes >= LIMBS_AT {
        unsafe { data.cast::<u8>().write_bytes(0, LIMBS_AT) };
        meter.unexamined.set(block);
    }
    data
}

unsafe extern "C" fn allocate_zeroed(
    meter: *mut c_void,
    count: size_t,
    each: size_t,
) -> *mut c_void {
    let Some(bytes) = count.checked_mul(each) else { return null_mut() };
    let data = unsafe { allocate(meter, bytes) };
    if !data.is_null() {
        unsafe { data.cast::<u8>().write_bytes(0, bytes as usize) };
    }
    data
}

unsafe extern "C" fn free(meter: *mut c_void, data: *mut c_void) {
    if !data.is_null() {
        let (meter, block) = unsafe { (&*meter.cast::<Meter>(), data.cast::<Block>().sub(1)) };
        meter.charge_for_big_int();
        unsafe { alloc::dealloc(block.cast(), meter.unlink(block)) };
    }
}

unsafe extern "C" fn reallocate(
    meter: *mut c_void,
    data: *mut c_void,
    bytes: size_t,
) -> *mut c_void {
    if data.is_null() {
        return unsafe { allocate(meter, bytes) };
    }
    let (meter, block) = unsafe { (&*meter.cast::<Meter>(), data.cast::<Block>().sub(1)) };
    let (old, new) = (unsafe { (*block).bytes }, bytes as usize);
    let Some(layout) = layout(new).filter(|_| meter.admits(old, new)) else { return null_mut() };
    let moved = unsafe { alloc::realloc(block.cast(), meter.unlink(block), layout.size()) };
    if moved.is_null() {
        unsafe { meter.link(block, old) };
        return null_mut();
    }
    unsafe { meter.link(moved.cast(), new) }
}

/// Exactly what was asked for, so that no count depends on the system's allocator.
unsafe extern "C" fn usable_size(data: *const c_void) -> size_t {
    if data.is_null() { 0 } else { unsafe { (*data.cast::<Block>().sub(1)).bytes as size_t } }
}

pub unsafe extern "C" fn poll(_: *mut JSContext, meter: *mut c_void) -> c_int {
    c_int::from(!unsafe { &*meter.cast::<Meter>() }.spend(STEPS_PER_POLL))
}

/// `metered(builtIn, weight)` gives a function that pays for its operands' length before it runs:
/// `weight` steps for 1,024 elements. A negative weight is that of a search.
pub unsafe extern "C" fn metered(
    context: *mut JSContext,
    _: JSValue,
    _: c_int,
    arguments: *mut JSValue,
) -> JSValue {
    // SAFETY: it is declared with two parameters, so QuickJS passes at least two values.
    unsafe {
        let weight = qjs::JS_VALUE_GET_INT(*arguments.add(1));
        qjs::JS_NewCFunctionData(context, Some(pay_and_call), 0, weight, 1, arguments)
    }
}

unsafe extern "C" fn pay_and_call(
    context: *mut JSContext,
    this: JSValue,
    count: c_int,
    arguments: *mut JSValue,
    weight: c_int,
    built_in: *mut JSValue,
) -> JSValue {
    // QuickJS keeps only 16 bits of it.
    let weight = weight as i16;
    // SAFETY: QuickJS passes `count` live values, and the context's opaque is the meter.
    unsafe {
        let given = (0..count as usize).map(|at| *arguments.add(at));
        let has_length = |value: &JSValue| is_text(*value) || qjs::JS_IsArray(*value);
        let mut lengths = given.filter(has_length).map(|it| length(context, it).unwrap_or(0));
        let first = lengths.next().unwrap_or(0);
        let others = lengths.fold(first, u64::saturating_add);
        let Some(own) = length(context, this) else { return qjs::JS_EXCEPTION };
        let linear = own.saturating_add(others).saturating_mul(weight.unsigned_abs().into()) / 1024;
        let search = if weight < 0 { own.saturating_mul(first) / COMPARISONS_PER_STEP } else { 0 };
        let meter = &*qjs::JS_GetContextOpaque(context).cast::<Meter>();
        if meter.spend(STEPS_PER_BUILT_IN + linear + search) {
            return qjs::JS_Call(context, *built_in, this, count, arguments);
        }
        qjs::JS_ThrowInternalError(context, c"interrupted".as_ptr());
        let error = qjs::JS_GetException(context);
        qjs::JS_SetUncatchableError(context, error);
        qjs::JS_Throw(context, error)
    }
}

pub fn is_text(value: JSValue) -> bool {
    // SAFETY: it reads only the tag.
    matches!(unsafe { qjs::JS_VALUE_GET_TAG(value) }, qjs::JS_TAG_STRING | qjs::JS_TAG_STRING_ROPE)
}

/// `None` if asking for it threw.
///
/// # Safety
/// The value is live in the context.
unsafe fn length(context: *mut JSContext, value: JSValue) -> Option<u64> {
    let mut length = 0;
    // SAFETY: by the contract.
    let status = unsafe {
        if qjs::JS_IsSet(value) {
            let size = qjs::JS_GetPropertyStr(context, value, c"size".as_ptr());
            let status = qjs::JS_ToInt64(context, &raw mut length, size);
            qjs::JS_FreeValue(context, size);
            status
        } else if is_text(value) || qjs::JS_IsObject(value) {
            qjs::JS_GetLength(context, value, &raw mut length)
        } else {
            0
        }
    };
    (status >= 0).then_some(length.unsigned_abs())
}
