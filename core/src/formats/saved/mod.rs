//! Text as people save and paste it. Every reader takes off prefixes and quoting by these rules.

mod encoding;
pub(super) mod prefix;
mod sections;

pub use self::encoding::plain_text;
pub use self::sections::{Section, only_section, sections};
