//! The names that search engines and YouTube publish for their filtered services. Each service filters a
//! connection that reaches it at such a name's address, whatever name the client gives.

/// The names that YouTube says to map to one of its restricted modes.
const YOUTUBE: [&str; 5] = [
    "www.youtube.com",
    "m.youtube.com",
    "youtubei.googleapis.com",
    "youtube.googleapis.com",
    "www.youtube-nocookie.com",
];

/// YouTube's two restricted modes, each with its name.
pub const YOUTUBE_MODES: [(&str, &str); 2] =
    [("strict", "restrict.youtube.com"), ("moderate", "restrictmoderate.youtube.com")];

pub fn is_youtube(host: &str) -> bool {
    YOUTUBE.contains(&host)
}

/// The name at which a search engine's `host` has SafeSearch locked on.
pub fn host_for(host: &str) -> Option<&'static str> {
    let is_country = |label: &str| label.len() == 2;
    match Vec::from_iter(host.strip_prefix("www.").unwrap_or(host).split('.'))[..] {
        ["google", "com" | "cat"] => Some("forcesafesearch.google.com"),
        ["google", country] | ["google", "co" | "com", country] if is_country(country) => {
            Some("forcesafesearch.google.com")
        }
        ["bing", "com"] => Some("strict.bing.com"),
        ["duckduckgo", "com"] | ["start", "duckduckgo", "com"] => Some("safe.duckduckgo.com"),
        _ => None,
    }
}
