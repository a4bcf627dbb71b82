//! The address space over time, as SVG.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use se_memory::allocator::{BlockState, Snapshot};

/// How many moments are drawn, and how many bands each is cut into.
pub const COLUMNS: usize = 500;
const ROWS: usize = 300;

/// Pixels for a cell, and for the captions around the plot.
const CELL: usize = 2;
const MARGIN: usize = 30;

const LIVE: &str = "#1f5fa8";
const CACHED: &str = "#f2b84b";

/// What was backed at each moment, and whether it was live.
#[derive(Default)]
pub struct Picture {
    moments: Vec<Vec<(Range<u64>, bool)>>,
}

impl Picture {
    pub fn add(&mut self, snapshot: &Snapshot) {
        let mut stretches: Vec<(Range<u64>, bool)> = Vec::new();
        for block in snapshot.blocks().filter(|block| block.state != BlockState::Unmapped) {
            let (end, live) = (block.address + block.size, block.state == BlockState::Live);
            match stretches.last_mut() {
                Some((last, same)) if last.end == block.address && *same == live => last.end = end,
                _ => stretches.push((block.address..end, live)),
            }
        }
        self.moments.push(stretches);
    }

    /// Addresses that were never backed are left out. Gives the height of each stretch that was, by
    /// its first address, and the total.
    fn axis(&self) -> (BTreeMap<u64, u64>, u64) {
        let mut spans: Vec<_> = self.moments.iter().flatten().map(|(span, _)| span).collect();
        spans.sort_unstable_by_key(|span| span.start);
        let (mut heights, mut total, mut reached) = (BTreeMap::new(), 0, 0);
        for span in spans {
            if span.start >= reached {
                heights.insert(span.start, total);
            }
            total += span.end.saturating_sub(reached.max(span.start));
            reached = reached.max(span.end);
        }
        (heights, total)
    }

    pub fn to_svg(&self, steps: usize) -> Result<String, std::fmt::Error> {
        let (heights, total) = self.axis();
        let row_of = |address: u64| {
            let below = heights.range(..=address).next_back();
            let height = below.map_or(0, |(start, height)| height + (address - start));
            (height as f64 / total as f64 * ROWS as f64).round() as usize
        };
        let (mut live_path, mut cached_path) = (String::new(), String::new());
        for (column, stretches) in self.moments.iter().enumerate() {
            for (span, live) in stretches {
                let (low, high) = (row_of(span.start), row_of(span.end));
                if low < high {
                    let path = if *live { &mut live_path } else { &mut cached_path };
                    write!(path, "M{column} {}h1v{}h-1z", ROWS - high, high - low)?;
                }
            }
        }
        let (width, height) = (COLUMNS * CELL + 2 * MARGIN, ROWS * CELL + 2 * MARGIN);
        let stretch = (COLUMNS * CELL) as f64 / self.moments.len().max(1) as f64;
        Ok(format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="white"/>
<text x="{MARGIN}" y="20">Addresses, upward: {mib:.1} MiB. <tspan fill="{LIVE}">■</tspan> live <tspan fill="{CACHED}">■</tspan> cached □ unmapped</text>
<g transform="translate({MARGIN} {MARGIN}) scale({stretch} {CELL})" shape-rendering="crispEdges">
<path fill="{LIVE}" d="{live_path}"/>
<path fill="{CACHED}" d="{cached_path}"/>
</g>
<text x="{MARGIN}" y="{bottom}">Time, rightward: {steps} operations</text>
</svg>
"#,
            mib = total as f64 / f64::from(1 << 20),
            bottom = height - 10,
        ))
    }
}
