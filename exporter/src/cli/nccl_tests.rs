//! Lets a pasted command line of nccl-tests run: its programs' names, and the flags that `bench` has no use for.

use std::ffi::OsString;
use std::path::Path;

use clap::Args;

/// Makes `bench all_reduce` of `bench ./build/all_reduce_perf`.
pub(super) fn without_program_path(mut words: Vec<OsString>) -> Vec<OsString> {
    let after_bench = words.iter_mut().skip_while(|word| *word != "bench").nth(1);
    if let Some(word) = after_bench
        && let Some(program) = Path::new(word).file_name().and_then(|name| name.to_str())
        && let Some((collective, _)) = program.split_once("_perf")
    {
        *word = collective.into();
    }
    words
}

/// Declares flags that take any value and change nothing. Those with a list of values are said to be ignored
/// unless they have one of these, which is what `bench` does anyway.
macro_rules! ignored_flags {
    ($($short:literal $name:ident $($usual:literal)*,)*) => {
        #[derive(Args)]
        pub struct IgnoredFlags {$(
            #[arg(short = $short, long = stringify!($name), hide = true, allow_negative_numbers = true)]
            $name: Option<String>,
        )*}

        impl IgnoredFlags {
            /// Those that would have made nccl-tests do something else, as they were given.
            pub fn unheeded(&self) -> Vec<String> {
                let all = [$(($short, &self.$name, &[$($usual),*] as &[&str]),)*];
                let mut unheeded = Vec::new();
                for (short, value, usual) in all {
                    if let Some(value) = value
                        && !usual.is_empty()
                        && !usual.contains(&value.as_str())
                    {
                        unheeded.push(format!("-{short} {value}"));
                    }
                }
                unheeded
            }
        }
    };
}

ignored_flags! {
    'c' check,
    'p' parallel_init,
    'r' root,
    'y' stream_null,
    'S' report_timestamps,
    'M' memory,
    'V' device_cta_count,
    'K' per_iter_skip,
    'a' average "3",
    'd' datatype "float",
    'o' op "sum",
    'm' agg_iters "1",
    'N' run_cycles "1",
    'z' blocking "0",
    'G' cudagraph "0",
    'C' report_cputime "0",
    'R' local_register "0",
    'x' cta_policy "0",
    'D' device_implementation "0",
    'u' unalign "0",
    'I' per_iter_timing "0",
    'J' output_file "",
}
