//! An amount of GPU memory as people type it: `6G`, `5.5 GiB`, `6144M` or `80%`.

use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail, ensure};

const EXAMPLES: &str = "write a size such as 6G, 5.5GiB, 6144M or 80%";

/// An amount of memory, fixed or relative to the device.
///
/// Every unit is binary, as on a GPU's spec sheet: `G`, `GB` and `GiB` all mean 2^30 bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// A number of bytes, above zero.
    Bytes(u64),
    /// A share of the device's total memory, above 0 and at most 100.
    Percent(f64),
}

impl Size {
    /// The amount in bytes, on a device with `device_total` bytes of memory.
    pub fn bytes(self, device_total: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (device_total as f64 * percent / 100.0) as u64,
        }
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        // 6,144M and 5,5G use it in opposite ways, and a wrong guess is off a thousandfold.
        ensure!(
            !text.contains(','),
            "a comma is ambiguous: write decimals with a point (5.5G) and thousands without a separator (6144M)"
        );
        let unit_start = text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, unit) = text.split_at(unit_start.unwrap_or(text.len()));
        let value: f64 = number.parse().map_err(|_| anyhow!(EXAMPLES))?;

        let size = match unit.trim_start() {
            "" => bail!("the unit is missing: write {number}G for GiB, {number}M for MiB, or a share such as 80%"),
            "%" => {
                ensure!(value <= 100.0, "a share of the device cannot be above 100%");
                Self::Percent(value)
            }
            unit => {
                let unknown = || anyhow!("{unit:?} is not a unit of memory: {EXAMPLES}");
                ensure!(unit.chars().all(char::is_alphabetic), unknown());
                let binary = parse_size::Config::new().with_binary();
                match binary.parse_size(format!("{value}{unit}")) {
                    Ok(bytes) => Self::Bytes(bytes),
                    Err(parse_size::Error::PosOverflow) => bail!("the size is too large"),
                    Err(_) => return Err(unknown()),
                }
            }
        };
        ensure!(value > 0.0 && size != Self::Bytes(0), "the size must be above zero");
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use ggml_safe::GIB;

    use super::*;

    #[test]
    fn takes_sizes_as_people_type_them() {
        let six_gib = [
            "6G",
            "6g",
            "6gb",
            "6GB",
            "6 GiB",
            "6Gi",
            "6144M",
            "6144 MB",
            "6.0G",
            "06G",
            " 6G\r\n",
            "6\u{a0}GB",
            "6\tG",
            "6291456K",
            "6442450944B",
            "60%",
            "60 %",
            "60\u{202f}%",
        ];
        let others = [
            ("5.5GiB", 11 * GIB / 2),
            (".5G", GIB / 2),
            ("1T", 1024 * GIB),
            ("80%", 8 * GIB),
            ("12.5%", 5 * GIB / 4),
            ("100%", 10 * GIB),
        ];
        for (text, bytes) in six_gib.map(|text| (text, 6 * GIB)).into_iter().chain(others) {
            let size: Size = text.parse().expect(text);
            assert_eq!(size.bytes(10 * GIB), bytes, "{text:?}");
        }
    }

    #[test]
    fn refuses_the_rest_with_a_hint() {
        for (text, hint) in [
            ("6", "write 6G"),
            ("6144", "6144M"),
            ("0.8", "80%"),
            ("", "such as 6G"),
            ("G", "such as 6G"),
            ("-6G", "such as 6G"),
            ("NaN%", "such as 6G"),
            ("1.2.3G", "such as 6G"),
            ("6 gigs", "\"gigs\" is not a unit"),
            ("6G 512M", "not a unit"),
            ("5 5G", "not a unit"),
            ("5,5G", "comma"),
            ("6,144M", "comma"),
            ("0G", "above zero"),
            ("0.1B", "above zero"),
            ("0%", "above zero"),
            ("101%", "above 100%"),
            ("99999999999999G", "too large"),
        ] {
            let message = text.parse::<Size>().expect_err(text).to_string();
            assert!(message.contains(hint), "{text:?}: {message}");
        }
    }
}
