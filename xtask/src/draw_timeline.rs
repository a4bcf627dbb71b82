//! Records the `generate` example on the host platform, and draws the picture that the README shows.

use std::fs;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use svg::node::element::{Description, Rectangle, Style, TSpan, Text, Title};
use svg::{Document, Node};

use crate::{check_generate, shell};

const PICTURE: &str = "docs/generate-timeline.svg";
const PROMPTS: [&str; 4] =
    ["The capital of France is", "Water boils at", "The Moon orbits", "A GPU is"];

const TITLE: &str = "generate serves SmolLM2-135M while requests join and leave its batch";
const PLATFORM: &str = "A real recording, made on the CPU (host platform) and not on a GPU";
const DESCRIPTION: &str = "Each prompt is uploaded on the infeed's stream. The model's stream \
    replays one graph for each step, and then downloads the step's tokens to the outfeed. Below, each \
    request's row shows the steps that it took part in, and its text.";

/// The picture has its own background, since a page's theme need not be the browser's.
const STYLE: &str = "
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .reply { font-weight: 600 } .note { fill: #59636e }
.page { fill: #fff } .grid { fill: #d1d9e0 }
.prompt { fill: #e08a00 } .decode { fill: #2f81f7 } .copy { fill: #1f2328 }
@media (prefers-color-scheme: dark) {
  text, .copy { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117 } .grid { fill: #30363d }
}";

// In pixels. Time runs from `LEFT` to `RIGHT`.
const WIDTH: u32 = 860;
const MARGIN: f64 = 16.0;
const LEFT: f64 = 140.0;
const RIGHT: f64 = WIDTH as f64 - MARGIN;
const INFEED_Y: f64 = 96.0;
const MODEL_Y: f64 = 124.0;
const OUTFEED_Y: f64 = 158.0;
const REQUESTS_Y: f64 = 208.0;
const REQUEST_PITCH: f64 = 36.0;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Trace {
    trace_events: Vec<Event>,
}

/// Times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    name: String,
    cat: String,
    tid: u64,
    ts: f64,
    dur: f64,
}

pub fn run() -> Result<()> {
    let trace = tempfile::NamedTempFile::new()?;
    let mut generate = check_generate::on_host(&check_generate::build()?);
    generate.args(["--max-new=9", "--interval=500", "--trace"]).arg(trace.path());
    let texts = shell::output(generate.args(PROMPTS.iter().flat_map(|it| ["--prompt", it])))?;
    let replies = texts.lines().zip(PROMPTS).map(|(text, it)| Some([it, text.strip_prefix(it)?]));
    let replies = replies.collect::<Option<Vec<_>>>().filter(|it| it.len() == PROMPTS.len());
    let replies = replies.with_context(|| format!("these are not one line each:\n{texts}"))?;
    let picture = draw(&serde_json::from_slice(&fs::read(trace)?)?, &replies)?;
    fs::write(shell::workspace_root().join(PICTURE), format!("{picture}\n"))?;
    println!("wrote {PICTURE}");
    Ok(())
}

/// `requests` has each one's prompt and reply.
fn draw(trace: &Trace, requests: &[[&str; 2]]) -> Result<Document> {
    let events = &trace.trace_events;
    let steps = Vec::from_iter(events.iter().filter(|it| it.cat == "execution"));
    let last = steps.last().context("the trace has no step")?;
    let (model, end) = (last.tid, last.ts + last.dur);
    let x = |time: f64| LEFT + time / end * (RIGHT - LEFT);
    let axis_y = REQUESTS_Y + REQUEST_PITCH * requests.len() as f64 - 14.0;
    let height = axis_y + 28.0;

    let mut svg = Document::new()
        .set("viewBox", (0, 0, WIDTH, height))
        .set("width", WIDTH)
        .set("role", "img")
        .add(Title::new(TITLE))
        .add(Description::new().add(svg::node::Text::new(format!("{PLATFORM}. {DESCRIPTION}"))))
        .add(Style::new(STYLE))
        .add(rectangle("page", [0.0, 0.0], [WIDTH.into(), height]).set("rx", 6))
        .add(text(TITLE, [MARGIN, 28.0]).set("class", "title"))
        .add(text(PLATFORM, [MARGIN, 48.0]).set("class", "note"));
    for (class, left, width, meaning) in [
        ("prompt", LEFT, 14.0, "graph replay with a prompt"),
        ("decode", LEFT + 215.0, 14.0, "graph replay that decodes"),
        ("copy", LEFT + 430.0, 2.0, "upload or download (not to scale)"),
    ] {
        svg.append(rectangle(class, [left, 64.0], [width, 14.0]));
        svg.append(text(meaning, [left + width + 6.0, 76.0]));
    }
    for second in 0..=(end / 1e6) as u32 {
        let left = x(f64::from(second) * 1e6);
        svg.append(rectangle("grid", [left, INFEED_Y - 6.0], [1.0, axis_y - INFEED_Y + 6.0]));
        let label = text(&format!("{second} s"), [left, axis_y + 15.0]);
        svg.append(label.set("class", "note").set("text-anchor", "middle"));
    }
    svg.append(rectangle("grid", [MARGIN, OUTFEED_Y + 24.0], [RIGHT - MARGIN, 1.0]));

    for (label, y) in [
        ("infeed stream", INFEED_Y),
        ("model stream", MODEL_Y + 3.0),
        ("└ to outfeed", OUTFEED_Y - 6.0),
    ] {
        svg.append(text(label, [MARGIN, y + 13.0]));
    }
    for event in events {
        match event.name.as_str() {
            "upload" if event.tid != model => {
                svg.append(rectangle("copy", [x(event.ts) - 1.0, INFEED_Y], [2.0, 16.0]));
            }
            "download" => {
                svg.append(rectangle("copy", [x(event.ts) - 1.5, OUTFEED_Y - 6.0], [2.0, 16.0]))
            }
            _ => {}
        }
    }

    // The pixel between two steps only tells them apart.
    let bar = |class: &str, step: &Event, y, height| {
        rectangle(class, [x(step.ts), y], [x(step.dur) - LEFT - 1.0, height])
    };
    for step in &steps {
        let class = if step.name.contains("prompt") { "prompt" } else { "decode" };
        svg.append(bar(class, step, MODEL_Y, 22.0).add(Title::new(&step.name)));
    }
    for (&[prompt, reply], number) in requests.iter().zip(1..) {
        let (y, suffix) =
            (REQUESTS_Y + REQUEST_PITCH * f64::from(number - 1), format!(" {number}"));
        let own = Vec::from_iter(steps.iter().filter_map(|step| {
            Some((step, step.name.split(", ").find_map(|part| part.strip_suffix(&suffix))?))
        }));
        let (Some((first, _)), Some((last, _))) = (own.first(), own.last()) else {
            bail!("no step took request {number}");
        };
        svg.append(text(&format!("request {number}"), [MARGIN, y + 9.0]));
        // Text may be longer than its row, so it runs towards the middle of the picture.
        let (joined, left) = (first.ts, last.ts + last.dur);
        let (anchor, at) = if joined < end - left { ("start", joined) } else { ("end", left) };
        let words = text("", [x(at), y - 5.0]).set("text-anchor", anchor).add(TSpan::new(prompt));
        svg.append(words.add(TSpan::new(reply).set("class", "reply")));
        own.into_iter().for_each(|(step, phase)| svg.append(bar(phase, step, y, 10.0)));
    }
    Ok(svg)
}

fn rounded(pixels: f64) -> String {
    format!("{pixels:.1}")
}

fn rectangle(class: &str, [x, y]: [f64; 2], [width, height]: [f64; 2]) -> Rectangle {
    let sides = [("x", x), ("y", y), ("width", width.max(1.0)), ("height", height)];
    let shape = Rectangle::new().set("class", class);
    sides.into_iter().fold(shape, |shape, (name, pixels)| shape.set(name, rounded(pixels)))
}

fn text(words: &str, [x, y]: [f64; 2]) -> Text {
    Text::new(words).set("x", rounded(x)).set("y", rounded(y))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_a_bar_for_each_of_its_steps_and_its_text_stays_text() -> Result<()> {
        let step = |name: &str, ts| Event {
            name: name.into(),
            cat: "execution".into(),
            tid: 1,
            ts,
            dur: 1.0,
        };
        let trace =
            Trace { trace_events: vec![step("prompt 1", 0.0), step("decode 1, prompt 11", 1.0)] };
        let picture = draw(&trace, &[["</text>", "a & b"]])?.to_string();
        assert!(picture.contains("&lt;/text&gt;") && picture.contains("a &amp; b"), "{picture}");
        for (class, x) in [("prompt", 140), ("decode", 492)] {
            let bar = format!(r#"class="{class}" height="10.0" width="351.0" x="{x}.0""#);
            assert!(picture.contains(&bar), "{picture}");
        }
        assert!(draw(&trace, &[["", ""]; 2]).is_err());
        Ok(())
    }
}
