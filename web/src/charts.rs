//! The overview's charts, as shapes in a box that is one unit wide for each slot and 100 high.

use toolgate_control_plane::calls::{Overview, Period, Slot};

use crate::show::Figure;

pub struct Bar {
    pub title: String,
    /// Each one's decision, top and height.
    pub parts: Vec<(&'static str, f64, f64)>,
}

pub struct Charts {
    pub bars: Vec<Bar>,
    /// From the top down.
    pub calls_scale: [String; 3],
    pub latency_scale: [String; 3],
    /// SVG path data.
    pub median: String,
    pub p95: String,
    /// The first, middle and last slot.
    pub times: [String; 3],
}

/// The first round, even number at or above this one.
fn ceiling(peak: f64) -> f64 {
    let magnitude = 10_f64.powf(peak.max(1.0).log10().floor());
    [2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * magnitude)
        .find(|top| *top >= peak)
        .unwrap_or(10.0 * magnitude)
}

/// A slot with no calls breaks the line, and a slot that stands alone is a dot.
fn line(slots: &[Slot], top: f64, value: fn(&Slot) -> Option<f64>) -> String {
    let point = |(index, slot): (usize, &Slot)| {
        let y = 100.0 - 100.0 * value(slot)? / top;
        let joins = index > 0 && value(&slots[index - 1]).is_some();
        Some(if joins { format!("L{index}.5 {y:.1}") } else { format!("M{index}.2 {y:.1}h.3h.3") })
    };
    slots.iter().enumerate().filter_map(point).collect()
}

impl Charts {
    pub fn of(Overview { period, slots, .. }: &Overview) -> Self {
        let time = |slot: &Slot| {
            slot.start.format(if *period <= Period::Day { "%R" } else { "%-d %b" }).to_string()
        };
        let most = ceiling(slots.iter().map(Slot::calls).max().unwrap_or_default() as f64);
        let slowest = ceiling(slots.iter().filter_map(|slot| slot.p95_ms).fold(0.0, f64::max));
        let bar = |slot: &Slot| {
            let mut top = 100.0;
            let counts = [("allow", slot.allow), ("approve", slot.approve), ("deny", slot.deny)];
            let parts =
                counts.into_iter().filter(|(_, calls)| *calls > 0).map(|(decision, calls)| {
                    let height = (100.0 * calls as f64 / most).max(0.6);
                    top -= height;
                    (decision, top, height)
                });
            let title = format!(
                "{}: {} allowed, {} sent for approval, {} denied",
                slot.start.format("%-d %b, %R UTC"),
                slot.allow.grouped(),
                slot.approve.grouped(),
                slot.deny.grouped()
            );
            Bar { title, parts: parts.collect() }
        };
        Self {
            bars: slots.iter().map(bar).collect(),
            calls_scale: [most, most / 2.0, 0.0].map(|calls| calls.grouped()),
            latency_scale: [slowest.duration(), (slowest / 2.0).duration(), "0".to_owned()],
            median: line(slots, slowest, |slot| slot.median_ms),
            p95: line(slots, slowest, |slot| slot.p95_ms),
            times: [slots.first(), slots.get(slots.len() / 2), slots.last()]
                .map(|slot| slot.map(time).unwrap_or_default()),
        }
    }
}
