//! The flags of `history` and `report`.

use std::time::SystemTime;

use clap::Args;
use linkpulse_core::Timestamp;
use linkpulse_core::settings::parse_duration;

use super::{Output, Series};

#[derive(Args)]
pub struct History {
    /// From when: a time ago such as 12h, or in UTC such as 2026-03-03 or '2026-03-03 14:00'
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_time)]
    pub since: Timestamp,
    /// Until when, likewise [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<Timestamp>,
    /// Leave out jobs and pauses
    #[arg(long)]
    pub no_jobs: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten, next_help_heading = "Readings hour by hour")]
    pub series: Series,
}

#[derive(Args)]
pub struct Report {
    /// How far back its history goes: a time ago, or a date in UTC
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = parse_time)]
    pub since: Timestamp,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    /// Supplies what a shorter time leaves out.
    const MIDNIGHT: &str = "0000-00-00 00:00:00";
    if let Ok(ago) = parse_duration(text) {
        let seconds = Timestamp::now().unix_seconds() - ago.as_secs_f64();
        return Ok(Timestamp::from_unix_seconds(seconds.max(0.0)));
    }
    let text = text.trim().trim_end_matches('Z');
    let whole = format!("{text}{}", MIDNIGHT.get(text.len()..).unwrap_or_default());
    let time = humantime::parse_rfc3339_weak(&whole)
        .map_err(|_| "expected a time ago such as 12h, or one in UTC such as 2026-03-03 or '2026-03-03 14:00'")?;
    let since_epoch = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    Ok(Timestamp::from_unix_seconds(since_epoch.as_secs_f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_leave_out_its_end() {
        for (text, whole) in [
            ("2026-03-03", "2026-03-03 00:00:00"),
            ("2026-03-03 14:05", "2026-03-03 14:05:00"),
            ("2026-03-03T14:05:09Z", "2026-03-03 14:05:09"),
        ] {
            assert_eq!(parse_time(text).unwrap().to_string(), whole);
        }
        for wrong in ["tuesday", "03/03/2026", "2026-13-01", "2026-03", ""] {
            assert!(parse_time(wrong).is_err(), "{wrong}");
        }
    }
}
