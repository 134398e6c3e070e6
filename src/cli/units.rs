//! Sizes and counts for people to read.

use indicatif::HumanCount;

pub(super) fn bytes(count: u64) -> String {
    let unit = count.max(1).ilog(1024).min(4);
    let value = count as f64 / 1024_f64.powi(unit as i32);
    let digits = usize::from(value < 10.0 && value.fract() > 0.0);
    format!("{value:.digits$} {}", ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize])
}

/// `1 file`, or `12,000 files`.
pub(super) fn count(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_counts() {
        let sizes = [0, 1023, 1536, 256 << 20, 1 << 30].map(bytes);
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "256 MiB", "1 GiB"]);
        let counts = [1, 999, 1000, 1_234_567].map(|own| count(own, "row"));
        assert_eq!(counts, ["1 row", "999 rows", "1,000 rows", "1,234,567 rows"]);
    }
}
