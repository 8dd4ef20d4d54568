//! What a block on HTTP/2 does to its request, and to the other requests on its connection.

use bb_compiler::RuleSet;
use bb_engine::Enforcement;
use blindbox::Privacy;
use futures_util::{StreamExt, stream};
use hyper::Response;
use hyper::body::Incoming;

use super::site::{Browser, LARGE_LEN, text};
use super::*;

const WITH_BITS: &str = r#"
alert http any any -> any any (http.uri; content:"/zq-first-step"; flowbits:set,seen; noalert; sid:1;)
drop http any any -> any any (http.uri; content:"/zq-second-step"; flowbits:isset,seen; sid:2;)
drop http any any -> any any (http.response_body; content:"forbidden-word"; sid:3;)
"#;

/// A mode, and whether the rules are public.
type Setup = (Mode, bool);

const SETUPS: [Setup; 4] =
    [(Mode::Solo, false), (Mode::Paired, false), (Mode::Solo, true), (Mode::Paired, true)];

async fn start(rules: &str, (mode, is_public): Setup) -> Browser {
    let mut lab =
        if is_public { Lab::public(rules, "") } else { Lab::screened(rules, Privacy::ExactMatch) };
    Browser::start(&mut lab, mode, true).await
}

/// A browser whose connection has set the bit, and a request on it that waits at the site.
async fn with_a_bit_set(setup: Setup) -> (Browser, impl Future<Output = Response<Incoming>>) {
    let browser = start(WITH_BITS, setup).await;
    let beside = browser.get("/wait");
    browser.site.arrival("/wait").await;
    assert_eq!(browser.get("/zq-first-step").await.status(), 200);
    (browser, beside)
}

async fn assert_interrupted(response: Response<Incoming>, advice: &str) {
    assert_eq!(response.status(), 502);
    assert_contains(&text(response).await.unwrap(), &[advice, "reference"]);
}

#[tokio::test]
async fn after_a_blocked_upload_the_forwarded_requests_finish() {
    for setup in SETUPS {
        let browser = start(RULES, setup).await;
        let waiting = ["GET", "POST"]
            .map(|method| browser.send(method, &format!("/wait-{method}"), String::new()));
        let begun = browser.begin("/changing").await;
        browser.site.arrival("/wait-POST").await;
        assert_eq!(browser.send("POST", "/upload", "a forbidden-word".into()).await.status(), 403);
        assert_eq!(browser.get("/next").await.status(), 200);
        browser.site.release();

        for response in waiting {
            assert_eq!(text(response.await).await.unwrap(), "waited");
        }
        assert_eq!(text(begun).await.unwrap(), ", done");
        let paths = ["/wait-GET", "/wait-POST", "/changing", "/upload"];
        assert_eq!(paths.map(|path| browser.site.arrivals(path)), [1, 1, 1, 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_that_outlasts_its_window_survives_a_blocked_upload() {
    let browser = start(RULES, (Mode::Solo, false)).await;
    let begun = browser.begin("/large").await;
    let paused = browser.begin("/changing").await;
    assert_eq!(browser.get("/forbidden-word").await.status(), 403);
    // A pause alone is no reason to ask again.
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    browser.site.release();
    let (large, paused) = tokio::join!(text(begun), text(paused));
    assert_eq!((large.unwrap().len(), paused.unwrap().as_str()), (LARGE_LEN - 1, ", done"));
}

#[tokio::test]
async fn after_a_blocked_download_only_what_is_safe_is_repeated() {
    for setup in SETUPS {
        let browser = start(RULES, setup).await;
        let [get, post] = ["GET", "POST"]
            .map(|method| browser.send(method, &format!("/wait-{method}"), String::new()));
        let same = browser.begin("/half").await;
        let other_body = browser.begin("/changing").await;
        let other_head = browser.begin("/relabelled").await;
        browser.site.arrival("/wait-POST").await;
        assert_eq!(browser.get("/bad").await.status(), 403);
        browser.site.release();

        assert_eq!(text(get.await).await.unwrap(), "waited");
        assert_interrupted(post.await, "may have reached the site").await;
        assert_eq!(text(same).await.unwrap(), ", done");
        assert_eq!((text(other_body).await, text(other_head).await), (None, None));
        let paths = ["/wait-GET", "/wait-POST", "/bad"];
        assert_eq!(paths.map(|path| browser.site.arrivals(path)), [2, 1, 1]);
    }
}

#[tokio::test]
async fn a_download_survives_a_second_block_while_it_is_being_resumed() {
    for setup in SETUPS {
        let browser = start(RULES, setup).await;
        let begun = browser.begin("/slowing").await;
        assert_eq!(browser.get("/bad").await.status(), 403);
        browser.site.nth_arrival("/slowing", 2).await;
        assert_eq!(browser.get("/bad").await.status(), 403);
        browser.site.release();
        assert_eq!(text(begun).await.as_deref(), Some(", done"));
        assert_eq!(browser.site.arrivals("/slowing"), 3);
    }
}

#[tokio::test]
async fn a_response_that_is_blocked_for_its_label_is_not_asked_for_again() {
    let rule = r#"drop http any any -> any any (http.content_type; content:"application/x-program"; http.response_body; content:"forbidden-word"; sid:1;)"#;
    for setup in SETUPS {
        let browser = start(rule, setup).await;
        let begun = browser.begin("/program").await;
        assert_eq!(browser.get("/beside").await.status(), 200);
        browser.site.release();
        assert_eq!(text(begun).await, None);
        assert_eq!(browser.site.arrivals("/program"), 1);
    }
}

#[tokio::test]
async fn a_request_that_a_bit_has_blocked_never_reaches_the_site() {
    for setup in SETUPS {
        let (browser, beside) = with_a_bit_set(setup).await;
        assert_eq!(browser.get("/zq-second-step").await.status(), 403);
        browser.site.release();
        assert_eq!(beside.await.status(), 200);
        assert_eq!(browser.site.arrivals("/zq-second-step"), 0);
    }
}

#[tokio::test]
async fn nothing_is_repeated_once_the_connection_has_set_a_bit() {
    for setup in SETUPS {
        let (browser, beside) = with_a_bit_set(setup).await;
        assert_eq!(browser.get("/bad").await.status(), 403);
        assert_interrupted(beside.await, "may have reached the site").await;
        assert_eq!(browser.site.arrivals("/wait"), 1);
    }
}

#[tokio::test]
async fn a_request_that_a_block_kept_back_is_told_so() {
    let browser = start(WITH_BITS, (Mode::Solo, false)).await;
    assert_eq!(browser.get("/zq-first-step").await.status(), 200);
    let [marked, behind] = ["/zq-second-step", "/behind"].map(|path| browser.get(path));
    assert_eq!(marked.await.status(), 403);
    assert_interrupted(behind.await, "did not reach the site").await;
    assert_eq!(browser.site.arrivals("/behind"), 0);
}

fn labs() -> [Lab; 4] {
    let mut keywords = RuleSet::default();
    keywords.add_keywords("marks.txt", "forbidden-word");
    [
        Lab::with(&keywords, Enforcement::Exact, |_| ()),
        Lab::default(),
        Lab::classic(RULES),
        Lab::public(RULES, ""),
    ]
}

/// Sends 200 requests, 16 at a time, of which every 33rd is marked. Each must get its own outcome.
async fn assert_only_marked_requests_fail<F: Future<Output = Response<Incoming>>>(
    send: impl Fn(usize, bool) -> F,
) {
    let check = |nth| {
        let is_marked = nth % 33 == 20;
        let response = send(nth, is_marked);
        async move {
            let response = response.await;
            let status = response.status();
            let page = text(response).await;
            // A block that comes after the head can only cut the body.
            let is_blocked = status == 403 || (status == 200 && page.is_none());
            let is_right = if is_marked { is_blocked } else { status == 200 && !is_blocked };
            assert!(is_right, "{nth}: {status} {page:?}");
        }
    };
    stream::iter(0..200).for_each_concurrent(16, check).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_clean_post_among_marked_ones_reaches_the_site_once() {
    for mut lab in labs() {
        for mode in MODES {
            let browser = Browser::start(&mut lab, mode, true).await;
            assert_only_marked_requests_fail(|nth, is_marked| {
                let body =
                    "text ".repeat(nth * 7 % 900) + if is_marked { "forbidden-word" } else { "" };
                browser.send("POST", &format!("/upload-{is_marked}-{nth}"), body)
            })
            .await;
            for nth in (0..200).filter(|nth| nth % 33 != 20) {
                assert_eq!(browser.site.arrivals(&format!("/upload-false-{nth}")), 1);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn among_interleaved_responses_only_the_marked_ones_are_blocked() {
    for mut lab in labs() {
        let browser = Browser::start(&mut lab, Mode::Solo, true).await;
        let path = |nth, is_marked| format!("/{}-{nth}", if is_marked { "bad" } else { "good" });
        assert_only_marked_requests_fail(|nth, is_marked| browser.get(&path(nth, is_marked))).await;
    }
}
