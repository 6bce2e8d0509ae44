// Runs before users' code. It hides the host's time zone, and gives the conversions that Rust calls.
(isDeterministic) => {
  const HostDate = Date, dates = Date.prototype, hostParse = Date.parse;
  for (const part of ["FullYear", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"]) {
    dates["get" + part] = dates["getUTC" + part];
    dates["set" + part] = dates["setUTC" + part];
  }
  dates.getDay = dates.getUTCDay;
  dates.getTimezoneOffset = () => 0;
  dates.toString = dates.toLocaleString = dates.toUTCString;
  dates.toDateString = dates.toLocaleDateString = function () { return this.toUTCString().slice(0, -13); };
  dates.toTimeString = dates.toLocaleTimeString = function () { return this.toUTCString().slice(-12); };
  delete dates.getYear;
  delete dates.setYear;

  const refused = (what) => () => {
    throw new TypeError(what + " differs from call to call, so the function must be NOT DETERMINISTIC");
  };
  const now = isDeterministic ? refused("the present time") : HostDate.now;
  if (isDeterministic) Math.random = refused("Math.random()");
  const parse = (given) => {
    const text = String(given).trim();
    const hasZone = !text.includes(":") ? /^[-+\d]+$/.test(text) : /(Z|GMT|UTC?|[ECMP][SD]T|[-+]\d\d(:?\d\d)?|\))$/i.test(text);
    return hostParse(hasZone ? text : text + (/\dT\d/.test(text) ? "Z" : " Z"));
  };
  globalThis.Date = dates.constructor = Object.assign(function Date(...parts) {
    if (!new.target) return new HostDate(now()).toString();
    const [first] = parts;
    const time = parts.length > 1 ? HostDate.UTC(...parts) : !parts.length ? now() : typeof first === "string" ? parse(first) : first;
    return Reflect.construct(HostDate, [time], new.target);
  }, { prototype: dates, now, parse, UTC: HostDate.UTC });

  const HostMap = Map;
  return [
    (pairs) => new HostMap(pairs),
    (value) => value instanceof HostMap ? [...value] : Object.getPrototypeOf(value) === Object.prototype ? Object.entries(value) : undefined,
    (value) => value instanceof HostDate ? value.toISOString() : undefined,
    (value) => [Object.prototype, null].includes(Object.getPrototypeOf(value)) ? Object.entries(value) : undefined,
  ];
}
