// Makes a realm the same for every call: it takes away the clock, randomness and the local zone,
// has long built-ins pay for their work, and freezes all that a call can reach.
(metered, prototypes) => {
  const { defineProperty, getOwnPropertyDescriptor, getPrototypeOf } = Object;
  const define = (object, name, value) =>
    defineProperty(object, name, { value, writable: true, configurable: true });
  const words = (text) => text.trim().split(/\s+/);
  const refusal = (message) =>
    function () {
      throw new TypeError(message);
    };

  // What is there

  const offered = new Set(
    words(`Object Function Array Number Boolean String Symbol BigInt Math JSON Reflect RegExp Date
      Map Set WeakMap WeakSet Iterator ArrayBuffer DataView globalThis undefined NaN Infinity
      parseInt parseFloat isNaN isFinite encodeURI encodeURIComponent decodeURI decodeURIComponent
      escape unescape atob btoa`),
  );
  for (const name of Object.getOwnPropertyNames(globalThis)) {
    if (!offered.has(name) && !/(Error|\dArray|ClampedArray)$/.test(name)) delete globalThis[name];
  }
  // These two are settings of the context.
  delete Error.stackTraceLimit;
  delete Error.prepareStackTrace;
  delete Array.fromAsync;
  Math.random = refusal("there is no randomness: pass RAND() or UUID() as an argument");

  const NoFunction = refusal("code cannot be made from text");
  NoFunction.prototype = Function.prototype;
  for (const example of [() => {}, function* () {}, async () => {}, async function* () {}]) {
    define(getPrototypeOf(example), "constructor", NoFunction);
  }
  globalThis.Function = NoFunction;

  // Dates, with no clock and in UTC

  const ZonedDate = Date;
  const noClock = refusal("there is no clock: pass the event's time as an argument");
  const parse = (value) => {
    const text = String(value).trim();
    const iso = /^(\d{4}(?:-\d\d){0,2})(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:\d\d)?)?$/;
    const [, day, time = "00:00", zone = "Z"] = iso.exec(text) ?? [];
    if (day) return ZonedDate.parse(`${day}T${time}${zone}`);
    const hasZone = /^[^()]*\d:\d\d(\.\d+)? ?((GMT|UTC)?[+-]\d{4}|GMT|UTC)$/.test(text);
    return hasZone ? ZonedDate.parse(text) : Number.NaN;
  };
  const millisOf = (parts) => {
    if (parts.length > 1) return ZonedDate.UTC(...parts);
    const value = parts[0]?.valueOf() ?? parts[0];
    const isText = typeof value === "string" || Object(value) === value;
    return isText ? parse(value) : +value;
  };
  function UtcDate(...parts) {
    if (!new.target || parts.length === 0) noClock();
    return Reflect.construct(ZonedDate, [millisOf(parts)], new.target);
  }
  const date = ZonedDate.prototype;
  for (const unit of words("FullYear Month Date Day Hours Minutes Seconds Milliseconds")) {
    date[`get${unit}`] = date[`getUTC${unit}`];
    if (unit !== "Day") date[`set${unit}`] = date[`setUTC${unit}`];
  }
  for (const name of words(`getYear setYear toDateString toTimeString toLocaleDateString
    toLocaleTimeString`)) {
    delete date[name];
  }
  date.toString = date.toUTCString;
  date.toLocaleString = refusal("there are no locales or zones: use DATE_FORMAT or CONVERT_TZ");
  date.getTimezoneOffset = () => 0;
  date.constructor = UtcDate;
  Object.assign(UtcDate, { prototype: date, parse, UTC: ZonedDate.UTC, now: noClock });
  globalThis.Date = define(UtcDate, "name", "Date");

  // Exact decimals

  const raised = (units, places) => (places ? units * 10n ** BigInt(places) : units);
  const magnitude = (units) => (units < 0n ? -units : units);
  // Halves go away from zero, as in SQL's ROUND.
  const quotient = (above, below) => {
    const size = (2n * magnitude(above) + magnitude(below)) / (2n * magnitude(below));
    return above < 0n === below < 0n ? size : -size;
  };

  class Decimal {
    #units;
    #scale;

    constructor(value, scale = 0) {
      if (typeof value === "bigint") {
        this.#units = scale < 0 ? raised(value, -scale) : value;
        this.#scale = Math.max(scale, 0);
        return;
      }
      const parts = /^([+-]?\d+)(?:\.(\d*))?(?:e([+-]?\d{1,3}))?$/i.exec(String(value));
      if (!parts) throw new RangeError(`${value} is not a decimal`);
      const fraction = parts[2] ?? "";
      const places = fraction.length - Number(parts[3] ?? 0) + scale;
      this.#units = raised(BigInt(parts[1] + fraction), Math.max(-places, 0));
      this.#scale = Math.max(places, 0);
    }

    static #of(value) {
      return value instanceof Decimal ? value : new Decimal(value);
    }

    #sum(value, sign) {
      const other = Decimal.#of(value);
      const scale = Math.max(this.#scale, other.#scale);
      const own = raised(this.#units, scale - this.#scale);
      return new Decimal(own + sign * raised(other.#units, scale - other.#scale), scale);
    }

    plus(other) {
      return this.#sum(other, 1n);
    }

    minus(other) {
      return this.#sum(other, -1n);
    }

    times(value) {
      const other = Decimal.#of(value);
      return new Decimal(this.#units * other.#units, this.#scale + other.#scale);
    }

    dividedBy(value, places = 18) {
      const other = Decimal.#of(value);
      const above = raised(this.#units, other.#scale + places);
      return new Decimal(quotient(above, raised(other.#units, this.#scale)), places);
    }

    round(places = 0) {
      return this.dividedBy(1n, places);
    }

    compare(other) {
      return Math.sign(Number(this.minus(other).#units));
    }

    toString() {
      const digits = String(magnitude(this.#units)).padStart(this.#scale + 1, "0");
      const point = digits.length - this.#scale;
      const fraction = this.#scale ? `.${digits.slice(point)}` : "";
      return (this.#units < 0n ? "-" : "") + digits.slice(0, point) + fraction;
    }

    toJSON() {
      return this.toString();
    }

    valueOf() {
      return Number(this.toString());
    }
  }
  define(globalThis, "Decimal", Decimal);

  // Built-ins that QuickJS runs to their end with no count

  const flatten = (from, depth, into) => {
    Array.prototype.forEach.call(from, (element) => {
      if (depth >= 1 && Array.isArray(element)) flatten(element, depth - 1, into);
      else into.push(element);
    });
    return into;
  };
  Array.prototype.flat = function flat(depth = 1) {
    return flatten(this, depth, []);
  };
  Array.prototype.flatMap = function flatMap(mapper, self) {
    return flatten(Array.prototype.map.call(this, mapper, self), 1, []);
  };
  const { raw } = String;
  String.raw = (strings, ...values) => raw({ raw: Array.from(strings.raw) }, ...values);

  const typedArray = getPrototypeOf(Uint8Array.prototype);
  const scans = "copyWithin fill includes indexOf join lastIndexOf reverse toLocaleString";
  // Steps for 1,024 elements or characters. Below zero, it also searches one text for another.
  for (const [owner, weight, names] of [
    [Array.prototype, 256, `${scans} concat toReversed toSpliced with`],
    [Array.prototype, 64, "shift slice splice unshift"],
    [Array.prototype, 4096, "sort toSorted"],
    [typedArray, 64, `${scans} set`],
    [typedArray, 4096, "sort toSorted"],
    [String.prototype, -16, "includes indexOf lastIndexOf replace replaceAll split"],
    [String.prototype, 16, "isWellFormed localeCompare normalize trim trimEnd trimStart"],
    [Set.prototype, 1024, "difference intersection symmetricDifference union"],
    [JSON, 256, "parse"],
    // A match counts its own steps, but only from the 10,000th on.
    [RegExp.prototype, 0, "exec"],
  ]) {
    for (const name of words(names)) owner[name] = define(metered(owner[name], weight), "name", name);
  }

  // Nothing can be changed

  const reached = new Set([globalThis, prototypes]);
  // No object could be given a member that a frozen prototype has, such as `constructor` in a count
  // of words, or an error's `name`.
  const errors = Object.getOwnPropertyNames(globalThis).filter((name) => name.endsWith("Error"));
  for (const prototype of ["Object", ...errors].map((name) => globalThis[name].prototype)) {
    for (const name of Object.getOwnPropertyNames(prototype)) {
      const { value, writable } = getOwnPropertyDescriptor(prototype, name);
      if (!writable) continue;
      reached.add(value);
      const accessors = {
        get: () => value,
        set(value) {
          defineProperty(this, name, { value, writable, enumerable: true, configurable: true });
        },
      };
      defineProperty(prototype, name, accessors);
    }
  }
  // A strict `arguments` has a function that nothing else leads to.
  reached.add(
    (function () {
      return arguments;
    })(),
  );
  reached.add(Iterator.zip?.([])).add(Iterator.zipKeyed?.({}));
  for (const object of reached) {
    if (Object(object) !== object) continue;
    Object.freeze(object);
    reached.add(getPrototypeOf(object));
    for (const name of Reflect.ownKeys(object)) {
      const { value, get, set } = getOwnPropertyDescriptor(object, name);
      if (get || set) reached.add(get).add(set);
      else reached.add(value);
    }
  }

  return [
    Decimal,
    (digits) => new Decimal(digits),
    BigInt,
    (flat) => {
      const map = new Map();
      for (let at = 0; at < flat.length; at += 2) map.set(flat[at], flat[at + 1]);
      return map;
    },
    (elements) => new Set(elements),
    (collection) => {
      const flat = [];
      const isMap = collection instanceof Map;
      collection.forEach((value, key) => (isMap ? flat.push(key, value) : flat.push(value)));
      return flat;
    },
  ];
};
