//! One verdict for several files, from the verdict of each.

use std::collections::HashSet;

use super::fit::Verdict;
use super::scan::Scan;
use super::verdict::{Judge, Judgement};

/// The same for files that may be alternatives, as `libx_cuda118.so` and `libx_cuda130.so`, or `sm_80/k.cubin` and
/// `sm_90a/k.cubin`.
fn without_numbers(scan: &Scan) -> String {
    let name = scan.name.to_string_lossy();
    let pieces = name.split(|c: char| c.is_ascii_digit());
    pieces
        .map(|piece| {
            piece
                .strip_prefix(['a', 'f'])
                .filter(|rest| rest.starts_with(['/', '.', std::path::MAIN_SEPARATOR]))
                .unwrap_or(piece)
        })
        .collect()
}

/// The places of the files that do not run and count against the whole.
pub fn failing(judge: &Judge, files: &[(&Scan, &Judgement)]) -> Vec<usize> {
    // At least one of the files that a text stands for must have code that runs.
    let matches = |scan: &Scan, text: &str| scan.name.to_string_lossy().contains(text);
    let serving = || files.iter().filter(|(_, judged)| judged.verdict.runs() && judged.fatbins > 0);
    let is_served = |text: &&String| serving().any(|(scan, _)| matches(scan, text));
    let served: Vec<&String> = judge.may_lack.iter().filter(is_served).collect();
    let fails =
        |(scan, judged): (&Scan, &Judgement)| !judged.verdict.runs() && !served.iter().any(|text| matches(scan, text));
    (0..files.len()).filter(|at| fails(files[*at])).collect()
}

pub fn overall(files: &[(&Scan, &Judgement)], failing: &[usize]) -> Judgement {
    if let [(_, only)] = files {
        return (*only).clone();
    }
    let running: Vec<_> = files.iter().filter(|(_, judged)| judged.verdict.runs()).copied().collect();
    let failing: Vec<_> = failing.iter().map(|at| files[*at]).collect();
    let deciding = if failing.is_empty() { &running } else { &failing };
    let worst = deciding.iter().map(|(_, judged)| *judged).max_by_key(|judged| judged.verdict);
    let mut whole = Judgement::new(worst.map_or(Verdict::Native, |worst| worst.verdict), None);
    whole.fatbins = files.iter().map(|(_, judged)| judged.fatbins).sum();
    if failing.is_empty() {
        whole.driver = running.iter().filter_map(|(_, judged)| judged.driver.clone()).max();
        let allowed = files.len() - running.len();
        whole.reason = (allowed > 0).then(|| format!("{allowed} of {} files are allowed to lack it", files.len()));
        return whole;
    }
    let count = format!("{} of {} files fail", failing.len(), files.len());
    let with_code = running.iter().filter(|(_, judged)| judged.fatbins > 0);
    let alternatives: HashSet<String> = with_code.map(|(scan, _)| without_numbers(scan)).collect();
    // A file that cannot be judged does not make the others' failure certain.
    let mut worst_files = failing.iter().filter(|(_, judged)| judged.verdict == whole.verdict);
    if worst_files.all(|(scan, _)| alternatives.contains(&without_numbers(scan))) {
        whole.verdict = Verdict::Unknown;
        whole.reason = Some(format!("{count}, and may be alternatives to the others"));
        whole.fix = Some("if the program loads one that fits, pass --allow-missing=NAME for them".to_owned());
    } else {
        whole.reason = Some(count);
        whole.fix = worst.and_then(|worst| worst.fix.clone());
    }
    whole
}
