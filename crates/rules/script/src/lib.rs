//! Runs a rule's Lua script in a sandbox, in the form that Suricata 7 gives such scripts.
//!
//! ```lua
//! function init(args) return { ["http.uri"] = tostring(true) } end
//! function match(args) return #args["http.uri"] > 100 and 1 or 0 end
//! ```
//!
//! Each run has a new interpreter, with no file, clock, network or way to load code.

pub mod limits;
mod pattern;

use std::cell::{Cell, RefCell};
use std::time::Instant;

use mlua::{Function, HookTriggers, Lua, LuaOptions, StdLib, Table, Value, VmState};

/// Instructions between two looks at the budgets.
const STEPS_PER_CHECK: u32 = 100;

/// A script failed, or went over a limit.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ScriptError {
    message: String,
    /// The limit that it went over, if that was the cause.
    pub limit: Option<ScriptLimit>,
}

/// One of the [`limits`] of a run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ScriptLimit {
    #[error("the script took too long: over {} instructions", limits::MAX_STEPS)]
    Instructions,
    #[error("the script took too long: over {:?}", limits::MAX_TIME)]
    Time,
    #[error("the script needs over {} MiB of memory", limits::MAX_MEMORY >> 20)]
    Memory,
    #[error("a pattern backtracks too much: over {} steps", limits::MAX_BACKTRACKS)]
    Backtracking,
}

impl From<mlua::Error> for ScriptError {
    fn from(error: mlua::Error) -> Self {
        let limit = error.chain().find_map(|cause| match cause.downcast_ref() {
            Some(mlua::Error::MemoryError(_)) => Some(ScriptLimit::Memory),
            _ => cause.downcast_ref().copied(),
        });
        Self { message: error.to_string().lines().next().unwrap_or_default().to_owned(), limit }
    }
}

/// The names of the fields that the script's `init` asks for, in order.
pub fn needs(source: &str) -> Result<Vec<String>, ScriptError> {
    let lua = load(source)?;
    function(&lua, "match")?;
    let needs: Table = function(&lua, "init")?.call(lua.create_table()?)?;
    let names = needs.pairs::<String, Value>().map(|pair| pair.map(|(name, _)| name));
    let mut names = names.collect::<Result<Vec<_>, _>>()?;
    names.sort();
    Ok(names)
}

/// Whether the script's `match` holds for these names and texts.
pub fn matches(source: &str, fields: &[(&str, &[u8])]) -> Result<bool, ScriptError> {
    let lua = load(source)?;
    let arguments = lua.create_table()?;
    for &(name, text) in fields {
        arguments.set(name, lua.create_string(text)?)?;
    }
    match function(&lua, "match")?.call(arguments)? {
        Value::Integer(1) | Value::Boolean(true) => Ok(true),
        Value::Integer(0) | Value::Boolean(false) | Value::Nil => Ok(false),
        _ => Err(ScriptError { message: "`match` must return 1 or 0".into(), limit: None }),
    }
}

fn load(source: &str) -> mlua::Result<Lua> {
    let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8;
    let lua = Lua::new_with(libraries, LuaOptions::new())?;
    lua.set_memory_limit(limits::MAX_MEMORY)?;
    let patterns = RefCell::new(pattern::Patterns::default());
    let search =
        lua.create_function(move |lua, arguments| patterns.borrow_mut().search(lua, arguments))?;
    lua.load(include_str!("sandbox.lua")).set_name("=sandbox").call::<()>(search)?;

    let (steps, start) = (Cell::new(0), Instant::now());
    lua.set_hook(HookTriggers::new().every_nth_instruction(STEPS_PER_CHECK), move |_, _| {
        steps.set(steps.get() + STEPS_PER_CHECK);
        if steps.get() > limits::MAX_STEPS {
            Err(mlua::Error::external(ScriptLimit::Instructions))
        } else if start.elapsed() > limits::MAX_TIME {
            Err(mlua::Error::external(ScriptLimit::Time))
        } else {
            Ok(VmState::Continue)
        }
    })?;
    lua.load(source).set_name("=script").set_mode(mlua::chunk::ChunkMode::Text).exec()?;
    Ok(lua)
}

fn function(lua: &Lua, name: &str) -> Result<Function, ScriptError> {
    lua.globals()
        .get(name)
        .map_err(|_| ScriptError { message: format!("it has no function `{name}`"), limit: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(body: &str) -> Result<bool, ScriptError> {
        matches(&format!("function match(args) {body} end"), &[("payload", b"a=1&\xffb=22")])
    }

    #[test]
    fn a_script_names_its_fields_and_reads_their_bytes() {
        let source = "function init() return {b = 'true', a = 'true'} end function match() end";
        assert_eq!(needs(source).unwrap(), ["a", "b"]);
        assert!(needs("function init() return {} end").unwrap_err().message.contains("`match`"));
        assert!(
            run("return args.payload:byte(5) == 255 and args.payload:match('b=(%d+)') == '22'")
                .unwrap()
        );
        assert!(!run("return 0").unwrap());
        assert!(run("return 'yes'").is_err());
    }

    #[test]
    fn nothing_outside_the_sandbox_can_be_reached() {
        let names = "io os require package debug load loadfile dofile print warn pcall xpcall \
                     coroutine collectgarbage setmetatable string.dump math.random";
        for name in names.split_whitespace() {
            assert!(run(&format!("return {name} == nil")).unwrap(), "{name}");
        }
    }

    #[test]
    fn every_way_to_run_long_or_grow_is_an_error() {
        for (body, cause) in [
            ("while true do end", "too long"),
            ("local s = 'x' while true do s = s .. s end", "memory"),
            ("local t = {} while true do t[#t + 1] = ('x'):rep(1e5) .. #t end", "memory"),
            ("local function f() return 1 + f() end f()", ""),
            ("local s = ('x'):rep(1e6) while true do s:upper() end", "too long"),
            ("local _ = (''):rep(math.maxinteger) while true do end", "too long"),
            ("return ('a'):rep(3000):find('(a*)(a*)(a*)%1b')", "pattern"),
        ] {
            let error = run(body).unwrap_err().message;
            assert!(error.contains(cause), "{body}: {error}");
        }
        // Lua's own matcher would take years.
        assert!(!run("return ('a'):rep(1e5):find('a-a-a-a-b') ~= nil").unwrap());
    }

    #[test]
    fn patterns_mean_what_they_mean_in_lua() {
        let subjects = ["", "a.b=12, c-d=[x]", "  THE (quick) fox\\n", "%abab", "abab%\\255"];
        let patterns = [
            "",
            "a",
            "^a",
            "b$",
            "%a+",
            "%A",
            "(%w+)=(%d*)",
            ".-,",
            "[a-c]+",
            "[^%s=]+",
            "[]x[]",
            "%p",
            "^%s*(.-)%s*$",
            "(ab)%1",
            "%f[%u]%u+",
            "%f[%W]",
            "%a+%f[%A]",
            "a?b",
            "[%-.]",
            "%%.",
            "()b()",
            "$a",
            "a^",
            "[\\128-\\255]",
            "%x%x",
            "*",
        ];
        let report = "local function all(...) local t = table.pack(...) \
            for i = 1, t.n do t[i] = tostring(t[i]) end return table.concat(t, '|') end \
            local out = all(s:find(p)) .. all(s:find(p, -3)) .. all(s:find(p, 2, true)) .. all(s:match(p)) \
            .. all(s:gsub(p, '<%0%1%%>')) .. all(s:gsub(p, string.upper, 1)) .. all(s:gsub(p, {a = 'A'})) \
            for a, b in s:gmatch(p) do out = out .. all(a, b) end return out";
        for (subject, pattern) in subjects.iter().flat_map(|s| patterns.map(|p| (s, p))) {
            let chunk = format!("local s, p = '{subject}', '{pattern}' {report}");
            let [ours, luas] = [load("").unwrap(), Lua::new()]
                .map(|lua| lua.load(&chunk).eval::<mlua::BString>().unwrap());
            assert_eq!(ours, luas, "{pattern:?} in {subject:?}");
        }
    }
}
