//! Loads files of settings, and those that they include.

use std::path::Path;

use bb_rule::Place;

use super::RuleSet;
use crate::{config, snort, sources, yaml};

impl RuleSet {
    pub(super) fn add_config(&mut self, path: &Path, text: &str, includes_left: &mut usize) {
        let place = |line| Place { file: path.display().to_string(), line };
        if yaml::is_yaml(path, text) {
            return self.add_yaml(path, text, includes_left);
        }
        let lines = snort::logical_lines(text);
        if let Some((line, text)) = lines.first().filter(|_| !config::has_setting(text)) {
            let cause = "this file is not a suricata.yaml with `vars`, a snort.conf, a classification.config or a threshold.config";
            return self.refuse(place(*line), text, cause);
        }
        for (line, text) in lines {
            let outcome = self.config.add_line(&text).and_then(|name| {
                name.map_or(Ok(()), |name| self.include(path, &name, includes_left))
            });
            outcome.unwrap_or_else(|cause| self.refuse(place(line), &text, cause));
        }
    }

    fn add_yaml(&mut self, path: &Path, text: &str, includes_left: &mut usize) {
        let line_of = |key: &str| {
            let has_key = |line: &str| !line.trim_start().starts_with('#') && line.contains(key);
            text.lines().position(has_key).unwrap_or(0) + 1
        };
        let mut faults = Vec::new();
        match yaml::read(text) {
            Ok(file) => {
                for (kind, name, value) in &file.variables {
                    let fault = self.config.define(*kind, name, value).err();
                    faults.extend(fault.map(|cause| (line_of(&format!("{name}:")), cause)));
                }
                for name in &file.includes {
                    let fault = self.include(path, name, includes_left).err();
                    faults.extend(fault.map(|cause| (line_of(name), cause)));
                }
                file.datasets
                    .into_iter()
                    .for_each(|(name, options)| self.datasets.declare(name, options));
            }
            Err(fault) => faults.push(fault),
        }
        for (line, cause) in faults {
            let text = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
            self.refuse(Place { file: path.display().to_string(), line }, text, cause);
        }
    }

    /// Reads a file that the configuration in `path` names: from there, or else from beside `path`,
    /// as a copy from another machine has that machine's paths.
    fn include(
        &mut self,
        path: &Path,
        name: &str,
        includes_left: &mut usize,
    ) -> Result<(), String> {
        // Which rules run is for the rule inputs alone to say.
        if name.ends_with(".rules") || name.ends_with("reference.config") {
            return Ok(());
        }
        *includes_left = includes_left
            .checked_sub(1)
            .ok_or("too many files are included; does one include itself?")?;
        let named = path.with_file_name(name);
        let beside = named
            .file_name()
            .map(|name| path.with_file_name(name))
            .filter(|beside| !named.exists() && beside.exists());
        let included = beside.unwrap_or(named);
        let text = sources::read_text(&included).map_err(|error| error.to_string())?;
        self.add_config(&included, &text, includes_left);
        Ok(())
    }
}
