// The types of sources and sinks, and the settings of each. The server checks their values.

/** @typedef {"source" | "sink"} Role */
/** @typedef {Record<string, string>} Texts What is typed, by the path of its setting. */

/**
 * @typedef {object} Setting
 * @property {string} path
 * @property {string} label
 * @property {string} [hint]
 * @property {string} [usual] What holds if it is left empty.
 * @property {"number" | "flag" | "list" | "columns" | "mark" | "pem"} [shape] By default, a line.
 * @property {string[]} [choices]
 * @property {boolean} [isRequired]
 * @property {boolean} [isSecret]
 * @property {boolean} [isFixed] The connector's position depends on it.
 * @property {(texts: Texts) => boolean} [applies]
 */

/** @typedef {{purpose: string, main: Setting[], more: Setting[]}} Type */

/** @type {(path: string, label: string, rest?: Partial<Setting>) => Setting} */
const setting = (path, label, rest) => ({ path, label, ...rest });

const ESSENTIAL = { isRequired: true, isFixed: true };
const SASL = { applies: (/** @type {Texts} */ it) => /sasl/.test(it["security.protocol"] ?? "") };
const TLS = { applies: (/** @type {Texts} */ it) => /ssl/.test(it["security.protocol"] ?? "") };

const stream = setting("stream", "Into the stream", {
  ...ESSENTIAL,
  hint: "It is created if need be.",
});
const from = setting("from", "From", ESSENTIAL);
const path = setting("path", "Folder", { ...ESSENTIAL, hint: "Relative to `--connector-root`." });
const start = setting("start", "Start", {
  choices: ["earliest", "latest"],
  usual: "earliest",
  isFixed: true,
  hint: "`latest` skips what is there now.",
});
const format = setting("format", "Format", {
  choices: ["full", "bare"],
  usual: "full",
  isFixed: true,
  hint: "`bare` is only the row or the event.",
});
const partition = setting("partition", "Partition", { hint: "That of all its events." });
const files = setting("max_files_per_trigger", "Most files in a read", {
  shape: "number",
  usual: "1000",
});

/** @param {string} [usual] */
const interval = (usual = "none") =>
  setting("trigger_interval", "Trigger interval", {
    usual,
    hint: "The least time between two batches, such as `10s`.",
  });

/** @param {string} usual */
const batch = (usual) => setting("max_batch_size", "Largest batch", { shape: "number", usual });

/** @param {string} hint */
const csv = (hint) => [
  setting("csv.columns", "CSV columns", { shape: "list", hint: `${hint} One on each line.` }),
  setting("csv.delimiter", "CSV delimiter", { shape: "mark", usual: ",", hint: "`\\t` is a tab." }),
];

const kafka = [
  setting("brokers", "Brokers", {
    shape: "list",
    isRequired: true,
    hint: "One `host:port` on each line.",
  }),
  setting("topic", "Topic", ESSENTIAL),
  setting("security.protocol", "Protocol", {
    choices: ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"],
    usual: "plaintext",
  }),
  setting("security.mechanism", "Mechanism", {
    ...SASL,
    choices: ["plain", "scram_sha_256", "scram_sha_512"],
    isRequired: true,
  }),
  setting("security.username", "User name", { ...SASL, isRequired: true }),
  setting("security.password", "Password", { ...SASL, isRequired: true, isSecret: true }),
  setting("security.ca", "Certificates to trust", { ...TLS, shape: "pem", usual: "the system's" }),
  setting("security.certificate", "Client certificate", { ...TLS, shape: "pem" }),
  setting("security.key", "Client key", { ...TLS, shape: "pem", isSecret: true }),
];

/** @type {Record<Role, Record<string, Type>>} */
export const TYPES = {
  source: {
    folder: {
      purpose: "Reads each file that appears in a folder.",
      main: [path, stream],
      more: [
        setting("settle_time", "Settle time", {
          usual: "1s",
          hint: "How long a file must stay unchanged before it is read.",
        }),
        setting("charset", "Encoding", { usual: "UTF-8", hint: "Such as `windows-1252`." }),
        setting("decimal", "Decimal mark", {
          choices: ["point", "comma"],
          usual: "as the numbers show",
        }),
        partition,
        setting("nulls", "Cells that mean NULL", { shape: "list", hint: "One on each line." }),
        ...csv("For files with no header."),
        files,
        interval(),
      ],
    },
    kafka: { purpose: "Reads a topic.", main: [stream, start, ...kafka], more: [interval()] },
    delta: {
      purpose: "Reads what is appended to a Delta table.",
      main: [path, stream],
      more: [
        setting("starting_version", "First version", {
          shape: "number",
          isFixed: true,
          usual: "all that the table has",
        }),
        setting("ignore_deletes", "Skip commits that only delete", { shape: "flag" }),
        setting("skip_change_commits", "Skip commits that rewrite", {
          shape: "flag",
          hint: "Rows that they insert are not read.",
        }),
        setting("skip_files", "Files that are lost", {
          shape: "list",
          hint: "It does not wait for these. One on each line.",
        }),
        partition,
        files,
        setting("max_bytes_per_trigger", "Most bytes in a read", { shape: "number" }),
        interval(),
      ],
    },
  },
  sink: {
    webhook: {
      purpose: "Posts signed batches to a URL.",
      main: [
        from,
        setting("url", "URL", {
          isRequired: true,
          isSecret: true,
          hint: "Its host must be in `--webhook-allow`.",
        }),
        setting("secret", "Signing key", {
          isRequired: true,
          isSecret: true,
          hint: "Give it to the receiver too. Once saved, it is never shown.",
        }),
        setting("authorization", "Authorization header", { isSecret: true }),
        start,
        format,
      ],
      more: [setting("timeout", "Timeout", { usual: "30s" }), batch("1000"), interval()],
    },
    folder: {
      purpose: "Writes each batch as a file.",
      main: [from, path, start, format],
      more: [...csv("With `bare`, for CSV in place of NDJSON."), batch("100000"), interval("1s")],
    },
    stream: {
      purpose: "Appends a query's rows to a stream.",
      main: [from, stream, start],
      more: [batch("100000"), interval()],
    },
    kafka: {
      purpose: "Writes to a topic.",
      main: [from, start, format, ...kafka],
      more: [
        setting("key_fields", "Fields of the key", {
          shape: "list",
          isFixed: true,
          hint: "One on each line.",
        }),
        setting("raw_key", "Key as plain text", { shape: "flag", isFixed: true }),
        batch("10000"),
        interval(),
      ],
    },
    delta: {
      purpose: "Appends to a Delta table.",
      main: [
        from,
        path,
        setting("columns", "Columns", {
          shape: "columns",
          hint: "One on each line, such as `n BIGINT NOT NULL`. Without them, it waits for a table.",
        }),
        start,
      ],
      more: [batch("100000"), interval("5s")],
    },
  },
};

/**
 * @param {Role} role
 * @param {string | undefined} type
 */
export function settingsOf(role, type) {
  const { main = [], more = [] } = TYPES[role][type ?? ""] ?? {};
  return [...main, ...more];
}
