//! Lists of hosts as Slurm and pdsh write them: `gpu[001-004,009],login1:19402`.

/// A list that stands for more is refused before it is expanded.
const MAX_HOSTS: usize = 100_000;
const MAX_NAME_BYTES: usize = 300;

/// Every host of the entries, in order. An IPv6 address is written in brackets, which then hold no range.
///
/// The entries are joined first, since a variable's list is split at the commas within brackets too.
pub fn expand(entries: &[String]) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for pattern in split_outside_brackets(&entries.join(",")) {
        if pattern.len() > MAX_NAME_BYTES && !pattern.contains('[') {
            return Err(format!("a name is longer than {MAX_NAME_BYTES} bytes"));
        }
        hosts.extend(expand_one(pattern, MAX_HOSTS - hosts.len())?);
    }
    Ok(hosts)
}

fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let is_separator = move |c: char| {
        if c == '[' || c == ']' {
            is_in_brackets = c == '[';
        }
        !is_in_brackets && (c == ',' || c.is_whitespace())
    };
    text.split(is_separator)
        .filter(|pattern| !pattern.is_empty())
}

fn expand_one(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let too_many = || format!("it has more than {MAX_HOSTS} hosts");
    if room == 0 {
        return Err(too_many());
    }
    if pattern.starts_with('[')
        && pattern
            .split(']')
            .next()
            .is_some_and(|inside| inside.contains(':'))
    {
        return Ok(vec![pattern.to_owned()]);
    }
    let mut hosts = vec![String::new()];
    let mut rest = pattern;
    while let Some((prefix, bracketed)) = rest.split_once('[') {
        let (ranges, after) = bracketed
            .split_once(']')
            .ok_or(format!("{pattern} lacks a ]"))?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (Ok(low), Ok(high)) = (first.parse::<u32>(), last.parse::<u32>()) else {
                return Err(format!(
                    "{range:?} in {pattern} is no range such as 001-128"
                ));
            };
            if low > high {
                return Err(format!("{range} in {pattern} runs backwards"));
            }
            if (numbers.len() + (high - low) as usize + 1).saturating_mul(hosts.len()) > room {
                return Err(too_many());
            }
            if hosts[0].len() + prefix.len() + first.len() > MAX_NAME_BYTES {
                return Err(format!("a name is longer than {MAX_NAME_BYTES} bytes"));
            }
            numbers.extend((low..=high).map(|number| format!("{number:00$}", first.len())));
        }
        let with_number = |host: &String| -> Vec<_> {
            numbers
                .iter()
                .map(|number| format!("{host}{prefix}{number}"))
                .collect()
        };
        hosts = hosts.iter().flat_map(with_number).collect();
        rest = after;
    }
    if rest.len() > MAX_NAME_BYTES {
        return Err(format!("a name is longer than {MAX_NAME_BYTES} bytes"));
    }
    Ok(hosts.into_iter().map(|host| host + rest).collect())
}

/// Takes `HOST[:PORT]` apart. The host may be empty, and an IPv6 address loses its brackets.
pub fn split_port(address: &str) -> Result<(&str, Option<u16>), String> {
    if address.parse::<std::net::Ipv6Addr>().is_ok() {
        return Ok((address, None));
    }
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (
            host,
            Some(
                port.parse()
                    .map_err(|_| format!("{address} has no valid port"))?,
            ),
        ),
        _ => (address, None),
    };
    let host = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .unwrap_or(host);
    if !host
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c))
    {
        return Err(format!("{address:?} is no host's name or address"));
    }
    Ok((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let as_a_variable: Vec<_> = text.split(',').map(str::to_owned).collect();
        expand(&as_a_variable).map(|hosts| hosts.join(" "))
    }

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        for (text, hosts) in [
            (
                "gpu[008-010,7]:5, login",
                "gpu008:5 gpu009:5 gpu010:5 gpu7:5 login",
            ),
            ("r[1-2]n[9-10].ib", "r1n9.ib r1n10.ib r2n9.ib r2n10.ib"),
            ("[::1]:5,10.0.0.[1-2]\nb", "[::1]:5 10.0.0.1 10.0.0.2 b"),
            ("127.0.0.1:[20001-20002]", "127.0.0.1:20001 127.0.0.1:20002"),
        ] {
            assert_eq!(expanded(text).unwrap(), hosts);
        }
    }

    #[test]
    fn a_wrong_or_huge_list_is_refused_with_its_cause() {
        for (text, cause) in [
            ("gpu[1-", "lacks a ]"),
            ("gpu[a-c]", "no range"),
            ("gpu[]", "no range"),
            ("gpu[9-1]", "backwards"),
            ("gpu[0-4294967295]", "more than"),
            ("a[1-999]b[1-999]", "more than"),
        ] {
            assert!(expanded(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_port_is_optional() {
        assert_eq!(split_port("gpu1"), Ok(("gpu1", None)));
        assert_eq!(split_port(":5"), Ok(("", Some(5))));
        assert_eq!(split_port("[::1]:5"), Ok(("::1", Some(5))));
        assert_eq!(split_port("[::1]"), Ok(("::1", None)));
        assert_eq!(split_port("fd00::1"), Ok(("fd00::1", None)));
        assert!(split_port("gpu1:http").is_err() && split_port("gpu/1").is_err());
    }
}
