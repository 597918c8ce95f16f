//! `sum` and `avg` of rows that change. Nothing is rounded until the end, so a value that is taken back
//! leaves no trace, however far its size is from the others'.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::function::{Function, RestOfRow, Retract, put, take};
use crate::expr::{Number, Value};

const LIMB_DIGITS: i32 = 18;
const LIMB: i128 = 10_i128.pow(LIMB_DIGITS as u32);

pub struct ExactSum {
    pub is_mean: bool,
}

#[derive(Clone, Default)]
pub struct Limbs {
    /// Each counts `LIMB` to the power of its place. None is zero, and nothing is carried.
    by_place: BTreeMap<i8, i128>,
    count: u64,
}

/// The number as `units` times ten to the `exponent`. A double counts as it prints.
fn units_and_exponent(number: Number) -> Option<(i128, i32)> {
    if let Some((units, scale)) = number.exact() {
        return Some((units, -i32::from(scale)));
    }
    let text = format!("{:e}", number.to_f64());
    let (digits, exponent) = text.split_once('e')?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent = exponent.parse::<i32>().ok()? - fraction.len() as i32;
    Some(([whole, fraction].concat().parse().ok()?, exponent))
}

impl Limbs {
    fn add_at(&mut self, place: i8, more: i128) {
        let limb = self.by_place.entry(place).or_default();
        *limb = limb.wrapping_add(more);
        if *limb == 0 {
            self.by_place.remove(&place);
        }
    }

    fn change(&mut self, value: &Value<'_>, sign: i8) {
        let Value::Number(number) = value else { return };
        let Some((mut units, exponent)) = units_and_exponent(*number) else { return };
        self.count = self.count.saturating_add_signed(sign.into());
        let factor = i128::from(sign) * 10_i128.pow(exponent.rem_euclid(LIMB_DIGITS) as u32);
        let mut place = exponent.div_euclid(LIMB_DIGITS) as i8;
        while units != 0 {
            let shifted = units % LIMB * factor;
            self.add_at(place, shifted % LIMB);
            self.add_at(place + 1, shifted / LIMB);
            (units, place) = (units / LIMB, place + 1);
        }
    }

    /// The digits of the total times `sign`, and the place of the last. `None` if that is negative.
    fn digits(&self, sign: i128) -> Option<(String, i32)> {
        let (first, last) = (*self.by_place.keys().next()?, *self.by_place.keys().next_back()?);
        let (mut carry, mut limbs) = (0_i128, Vec::new());
        let held = (first..=last).map(|place| self.by_place.get(&place).copied().unwrap_or(0));
        for limb in held.chain([0, 0]) {
            let sum = carry.wrapping_add(limb.wrapping_mul(sign));
            limbs.push(sum.rem_euclid(LIMB));
            carry = sum.div_euclid(LIMB);
        }
        let mut digits = String::new();
        limbs.iter().rev().try_for_each(|limb| write!(digits, "{limb:018}")).ok()?;
        (carry == 0).then_some((digits, i32::from(first) * LIMB_DIGITS))
    }

    /// `None` beyond the largest double.
    fn total(&self) -> Option<Number> {
        let signed = |(sign, text)| Some((text, self.digits(sign)?));
        let Some((sign, (digits, exponent))) = [(1, ""), (-1, "-")].into_iter().find_map(signed)
        else {
            return Some(Number::ZERO);
        };
        let significant = digits.trim_end_matches('0');
        let exponent = exponent + (digits.len() - significant.len()) as i32;
        Number::parse(&format!("{sign}0{significant}e{exponent}"))
    }
}

impl Function for ExactSum {
    type State = Limbs;

    fn add(&self, limbs: &mut Limbs, value: &Value<'_>, _: RestOfRow<'_>) {
        limbs.change(value, 1);
    }

    fn merge(&self, into: &mut Limbs, from: &Limbs) {
        from.by_place.iter().for_each(|(place, limb)| into.add_at(*place, *limb));
        into.count = into.count.saturating_add(from.count);
    }

    fn finish<'a>(&self, limbs: &'a Limbs) -> Value<'a> {
        let sum = limbs.total().filter(|_| limbs.count > 0);
        let mean = || sum?.checked_div(limbs.count.into());
        if self.is_mean { mean() } else { sum }.map_or(Value::Null, Value::Number)
    }

    fn heap_bytes(limbs: &Limbs) -> usize {
        limbs.by_place.len() * 4 * size_of::<(i8, i128)>()
    }

    fn save(limbs: &Limbs, out: &mut Vec<u8>) {
        put(&(&limbs.by_place, limbs.count), out);
    }

    fn load(&self, input: &mut &[u8]) -> Option<Limbs> {
        take(input).map(|(by_place, count)| Limbs { by_place, count })
    }
}

impl Retract for ExactSum {
    fn retract(&self, limbs: &mut Limbs, value: &Value<'_>, _: RestOfRow<'_>) {
        limbs.change(value, -1);
    }
}
