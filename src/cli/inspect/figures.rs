//! The tables of kernels, and of what changed in them.

use std::collections::BTreeSet;

use super::page::{Cell, Page, counted};
use crate::base::{list, ui};
use crate::inspect::{Change, Comparison, Inspection, Kernel};

const FIGURES: [&str; 5] = ["registers", "stack", "shared", "constant", "size"];

/// In the order of `FIGURES`.
fn figures(kernel: &Kernel) -> [String; 5] {
    let Some(figures) = kernel.figures else { return ["-"; 5].map(str::to_owned) };
    let stack = figures.stack.map_or("unbounded".to_owned(), |stack| stack.to_string());
    let [registers, shared, constant, size] =
        [figures.registers, figures.shared, figures.constant, figures.size].map(|figure| figure.to_string());
    [registers, stack, shared, constant, size]
}

fn architectures(inspection: &Inspection) -> BTreeSet<&str> {
    inspection.kernels.all.iter().map(|kernel| &*kernel.arch).collect()
}

fn show_unmeasured(page: &mut Page, inspection: &Inspection) {
    if let [first, others @ ..] = &inspection.kernels.unmeasured[..] {
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        page.line(format!("Only cubins have figures, and there is other code in {first}{more}."));
    }
}

pub fn show_kernels(page: &mut Page, inspection: &Inspection) {
    let mut kernels = inspection.kernels.worst_first();
    // A template has a copy in each object that uses it.
    kernels.dedup_by(|a, b| (&a.name, &a.arch, a.figures) == (&b.name, &b.arch, b.figures));
    let names: BTreeSet<&str> = kernels.iter().map(|kernel| &*kernel.name).collect();
    let on_stack: BTreeSet<&str> = kernels.iter().filter(|one| one.stack() > 0).map(|one| &*one.name).collect();
    let (count, arches) = (counted(names.len(), "kernel"), counted(architectures(inspection).len(), "architecture"));
    page.heading(&[(&format!("{count} for {arches}, {} with a stack", on_stack.len())).into()]);
    page.long_table(&[&["arch"][..], &FIGURES, &["kernel"]].concat(), &kernels, |page, kernel| {
        let mut row = vec![(&kernel.arch).into()];
        row.extend(figures(kernel).map(Cell::Text));
        row.push(page.kernel(&kernel.name));
        row
    });
    show_unmeasured(page, inspection);
}

fn change_row(page: &Page, change: &Change) -> Vec<Cell> {
    let kernel = change.kernel;
    let was = figures(change.old.unwrap_or(kernel));
    let shown = |(was, is): (String, String)| Cell::Text(if was == is { is } else { format!("{was} → {is}") });
    let kind = format!("{}{}", change.kind(), if kernel.is_kernel { "" } else { " function" });
    let mut row = vec![Cell::Text(kind), (&kernel.arch).into()];
    row.extend(was.into_iter().zip(figures(kernel)).map(shown));
    row.push(page.kernel(&kernel.name));
    row
}

pub fn show_changes(page: &mut Page, old: &Inspection, new: &Inspection, comparison: &Comparison) {
    let count = |kind: &str| format!("{} {kind}", comparison.changes.iter().filter(|one| one.kind() == kind).count());
    let counts = list(["changed", "added", "removed"].map(count));
    page.heading(&[(&format!("Kernels: {counts}, {} unchanged", comparison.unchanged)).into()]);
    let (was, is) = (old.size(), new.size());
    let growth = format!("{}{}", if is < was { '-' } else { '+' }, ui::size(is.abs_diff(was)));
    let mut notes = vec![format!("Size: {} → {} ({growth}).", ui::size(was), ui::size(is))];
    let (was, is) = (architectures(old), architectures(new));
    for (what, arches) in [("New code", &is - &was), ("No more code", &was - &is)] {
        notes.extend((!arches.is_empty()).then(|| format!("{what} for {}.", list(arches))));
    }
    page.line(notes.join(" "));
    page.long_table(&[&["change", "arch"][..], &FIGURES, &["kernel"]].concat(), &comparison.changes, change_row);
    show_unmeasured(page, new);
}
