//! One file gives the same events by POST, `send`, `run` and a folder source.

use std::io::Write;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Shell, stored};
use crate::connectors::{Rig, until};
use crate::support::{Ask, each};

const SEEDS: u64 = 36;
/// With this seed the file is longer than the pieces in which a folder source reads.
const LONG_SEED: u64 = 1;
const TABLE: &str = "CREATE TABLE s (version STRING); SELECT n, version, note, price FROM s";

struct File {
    name: &'static str,
    bytes: Vec<u8>,
    charset: Option<&'static str>,
}

fn event(random: &mut Rng, n: usize, padding: usize) -> Value {
    let notes = ["plain", "Łódź", "a, b; c\td", "say \"hi\"", "two\nlines", "x\n1,2,3,4\n", "],{"];
    // Only the last price shows which mark the others have.
    let price = [1.234, 17.0, 999.125, -2.001][random.usize(..4)];
    json!({
        "n": n,
        "version": random.choice(["1.10", "1.1", "TRUE", "2,50", "1,234"]).unwrap(),
        "note": format!("{}{}", random.choice(notes).unwrap(), "z".repeat(padding)),
        "price": if n == 0 { json!(12.5) } else if price == 17.0 { json!(17) } else { json!(price) },
    })
}

fn table(events: &[Value], delimiter: char, random: &mut Rng) -> String {
    let has_commas = delimiter != ',' && random.bool();
    let cell = |value: &Value| match value.as_str() {
        Some(text) if text.contains([',', ';', '\t', '"', '\n']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        Some(text) => text.to_owned(),
        None if has_commas => value.to_string().replace('.', ","),
        None => value.to_string(),
    };
    let names = ["n", "version", "note", "price"];
    let row = |cells: [String; 4]| cells.join(&delimiter.to_string()) + "\n";
    let rows = events.iter().map(|event| row(names.map(|name| cell(&event[name]))));
    let title = if random.bool() { "Report\n\n" } else { "" };
    format!("{title}{}{}", row(names.map(str::to_owned)), String::from_iter(rows))
}

fn save(events: &[Value], seed: u64, random: &mut Rng) -> File {
    let (name, mut text) = match seed % 6 {
        0 => ("f.csv", table(events, ',', random)),
        1 => ("f.csv", table(events, ';', random)),
        2 => ("f.txt", table(events, '\t', random)),
        3 => ("f.ndjson", events.iter().map(|event| format!("{event}\n")).collect()),
        4 => ("f", events.iter().map(|event| format!("{event:#}\n")).collect()),
        _ => ("f.json", format!("{:#}\n", json!(events))),
    };
    text.truncate(text.len() - random.usize(..2));
    if random.bool() {
        text = text.replace('\n', "\r\n");
    }
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (bytes, charset): (Vec<u8>, _) = match random.u8(..5) {
        0 => (format!("\u{feff}{text}").into(), None),
        1 => (utf16(&format!("\u{feff}{text}")), None),
        2 => (utf16(&text), Some("utf-16le")),
        3 => (encoding_rs::WINDOWS_1250.encode(&text).0.into(), Some("windows-1250")),
        _ => (text.into(), None),
    };
    let bytes = match random.u8(..4) {
        0 => zstd::encode_all(&*bytes, 1).unwrap(),
        1 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&bytes).unwrap();
            gzip.finish().unwrap()
        }
        _ => bytes,
    };
    File { name, bytes, charset }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_file_gives_the_same_events_by_every_way_in() {
    let rig = Rig::start().await;
    let shell = Shell::at(rig.app.address);
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (count, padding) =
            if seed == LONG_SEED { (1500, 1000) } else { (random.usize(1..300), 0) };
        let events = Vec::from_iter((0..count).rev().map(|n| event(&mut random, n, padding)));
        let File { name, bytes, charset } = save(&events, seed, &mut random);
        let streams = ["post", "send", "pipe", "folder"].map(|way| format!("{way}{seed}"));
        for stream in &streams {
            let columns = json!({"columns": [{"name": "version", "type": "STRING"}]});
            rig.put(&format!("/v1/streams/{stream}"), columns).await.expect(201);
        }
        let [post, send, pipe, folder] = &streams;

        let label = format!("text/plain; charset={}", charset.unwrap_or("utf-8"));
        let request = rig.request("POST", &format!("/v1/streams/{post}/events"));
        request.header("content-type", label).body(bytes.clone()).answer().await.expect(200);

        shell.write(name, &bytes);
        let mut flags = Vec::from_iter(charset.into_iter().flat_map(|it| ["--charset", it]));
        let size = (random.usize(2..40) * count + padding * 200).to_string();
        flags.extend(["--batch-bytes", &size]);
        shell.run(&[&["send", send, name], &*flags].concat()).said("Sent");

        let mut piped = shell.start(&[&["send", pipe], &*flags].concat());
        // A pipe cannot be read ahead, so it gets no more than waits for a decimal mark.
        let is_piped = count < 20 || !matches!(seed % 6, 1 | 2);
        let mut rest = if is_piped { &bytes[..] } else { &[] };
        while !rest.is_empty() {
            let part = rest.split_off(..random.usize(1..=rest.len().min(700))).unwrap();
            piped.child.stdin.as_mut().unwrap().write_all(part).unwrap();
        }
        piped.finish().said("Sent");

        let size = random.usize(1..3000).to_string();
        *flags.last_mut().unwrap() = &size;
        let results = shell.run(&[&["run", TABLE, name], &*flags].concat()).items();
        assert!(each(&results, "/row") == json!(events), "run, seed {seed}");

        std::fs::create_dir(rig.path(folder)).unwrap();
        std::fs::write(rig.path(folder).join(name), &bytes).unwrap();
        let source = json!({
            "type": "folder", "path": folder, "stream": folder, "settle_time": "0", "charset": charset
        });
        let route = format!("/v1/sources/{folder}");
        rig.put(&route, source).await.expect(201);
        assert_eq!(until(&rig, &route, json!({"caught_up": true})).await["rejected"], 0);
        rig.request("DELETE", &route).answer().await.expect(204);

        for stream in streams.iter().filter(|stream| is_piped || *stream != pipe) {
            assert!(each(&stored(&rig.app, stream).await, "/value") == json!(events), "{stream}");
        }
    }
}
