//! The tables' options and the job's settings, for Kafka and for folders.

use super::script::Script;
use super::text::string;
use super::{Medium, Wiring, Written, refuse};
use crate::plan::{Emit, Start, WatermarkRule};
use crate::time::Duration;

pub type Options = Vec<(String, String)>;

fn options<const N: usize>(pairs: [(&str, &str); N]) -> Options {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn millis(length: Duration) -> String {
    format!("{} ms", length.millis())
}

impl Wiring {
    /// The topic or folder of a stream, or of `queries.NAME`.
    pub(super) fn location(&self, name: &str) -> Written<String> {
        match &self.medium {
            Medium::Kafka { .. } => Ok(name.to_owned()),
            Medium::Folder { .. } if name.starts_with('_') => {
                refuse(format_args!("a folder named `{name}` counts as hidden: rename the stream"))
            }
            Medium::Folder { root } => Ok(format!("{}/{name}", root.trim_end_matches('/'))),
        }
    }

    fn connector(&self, name: &str, format: &str) -> Written<Options> {
        let location = self.location(name)?;
        Ok(match &self.medium {
            Medium::Kafka { brokers } => options([
                ("connector", "kafka"),
                ("topic", &location),
                ("properties.bootstrap.servers", brokers),
                ("format", format),
            ]),
            Medium::Folder { .. } => {
                options([("connector", "filesystem"), ("path", &location), ("format", format)])
            }
        })
    }
}

impl Script<'_> {
    /// Adds a CREATE TABLE, and gives the table's name.
    pub fn table(
        &mut self,
        stem: &str,
        definitions: &[String],
        options: &Options,
    ) -> Written<String> {
        let name = self.table_names.fresh(stem);
        let options = options.iter().map(|(key, value)| format!("'{key}' = {}", string(value)));
        let (definitions, options) =
            (definitions.join(",\n  "), Vec::from_iter(options).join(",\n  "));
        let table =
            format!("CREATE TEMPORARY TABLE {name} (\n  {definitions}\n) WITH (\n  {options}\n);");
        self.notes.spend(table.len())?;
        self.tables.push(table);
        Ok(name)
    }

    pub fn source_options(
        &mut self,
        stream: &str,
        rule: &WatermarkRule,
        start: Start,
    ) -> Written<Options> {
        let mut all = self.wiring.connector(stream, "json")?;
        all.extend(options([("json.ignore-parse-errors", "true")]));
        let is_bounded = self.wiring.is_bounded;
        match self.wiring.medium {
            Medium::Kafka { .. } => {
                all.extend(options([("properties.isolation.level", "read_committed")]));
                all.extend(self.kafka_start(start));
                if is_bounded {
                    all.extend(options([("scan.bounded.mode", "latest-offset")]));
                }
                if self.waits {
                    all.extend(kafka_watermark(stream, rule));
                }
            }
            Medium::Folder { .. } => {
                if start != Start::Earliest {
                    self.notes
                        .differs("Flink reads all files of a folder, wherever the query starts.");
                }
                if !is_bounded {
                    all.extend(options([("source.monitor-interval", "1 s")]));
                }
                if self.waits && !is_bounded {
                    self.folder_watermark(rule);
                }
            }
        }
        match rule.emit {
            Emit::Periodic(every) => {
                self.set_for_job("pipeline.auto-watermark-interval", "`interval`", every)
            }
            Emit::PerBatch => self.notes.differs("Flink has no batches for `emit: per_batch`."),
            Emit::PerEvent => {}
        }
        Ok(all)
    }

    fn kafka_start(&self, start: Start) -> Options {
        let mode = match start {
            Start::Earliest => "earliest-offset",
            Start::Latest => "latest-offset",
            Start::Offset(_) => {
                self.notes.differs("`start_offset` is no offset of Kafka's, so Flink reads all.");
                "earliest-offset"
            }
            Start::Time(time) => {
                self.notes
                    .differs("`start_time` is compared with the timestamps of Kafka's records.");
                let millis = time.0.millis().max(0).to_string();
                return options([
                    ("scan.startup.mode", "timestamp"),
                    ("scan.startup.timestamp-millis", &millis),
                ]);
            }
        };
        options([("scan.startup.mode", mode)])
    }

    /// The watermark of a folder is made after its source, which takes no options for it.
    fn folder_watermark(&mut self, rule: &WatermarkRule) {
        if let Some(timeout) = rule.idle_timeout {
            self.set_for_job("table.exec.source.idle-timeout", "`idle_timeout`", timeout);
        }
        if rule.max_drift.is_some() {
            self.notes.differs("Flink applies no `max_drift` to a folder.");
        }
    }

    fn set_for_job(&mut self, key: &'static str, field: &str, length: Duration) {
        if self.inputs.len() > 1 {
            self.notes.differs(format!("One stream's {field} holds for all in Flink."));
        }
        self.settings.insert(key, millis(length));
    }

    /// With `is_changelog`, rows are also withdrawn.
    pub fn sink_options(&mut self, name: &str, is_changelog: bool) -> Written<Options> {
        let format = if is_changelog { "debezium-json" } else { "json" };
        let mut all = self.wiring.connector(name, format)?;
        all.extend(options([(&format!("{format}.encode.decimal-as-plain-number"), "true")]));
        let is_kafka = matches!(self.wiring.medium, Medium::Kafka { .. });
        all.extend(match is_kafka {
            true => options([
                ("sink.partitioner", "fixed"),
                ("sink.delivery-guarantee", "exactly-once"),
                ("sink.transactional-id-prefix", name),
                // The most that a broker allows by default.
                ("properties.transaction.timeout.ms", "900000"),
            ]),
            false => options([
                ("sink.rolling-policy.rollover-interval", "1 s"),
                ("sink.rolling-policy.check-interval", "1 s"),
            ]),
        });
        // Both sinks publish their rows at a checkpoint. A folder also does so at the end.
        if is_kafka || !self.wiring.is_bounded {
            self.settings.insert("execution.checkpointing.interval", "10 s".to_owned());
        }
        Ok(all)
    }
}

fn kafka_watermark(stream: &str, rule: &WatermarkRule) -> Options {
    let emit = if rule.emit == Emit::PerEvent { "on-event" } else { "on-periodic" };
    let mut all = options([("scan.watermark.emit.strategy", emit)]);
    if let Some(timeout) = rule.idle_timeout {
        all.extend(options([("scan.watermark.idle-timeout", &millis(timeout))]));
    }
    if let Some(drift) = rule.max_drift {
        all.extend(options([
            ("scan.watermark.alignment.group", stream),
            ("scan.watermark.alignment.max-drift", &millis(drift)),
        ]));
    }
    all
}
