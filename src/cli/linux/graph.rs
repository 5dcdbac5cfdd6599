use std::collections::HashMap;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use serde_json::json;

use super::Context;
use super::sharing::Sharing;
use crate::base::{Result, ui, unique};
use crate::exec::{Engine, Options};
use crate::project::Setup;
use crate::realize::step_graph;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild graph | dot -Tsvg > graph.svg\n  cudabuild graph demo --steps --format mermaid"
)]
pub struct Graph {
    /// The targets to start from [default: all]
    targets: Vec<String>,
    /// Show the steps instead of the targets, as far as they are known without running any
    #[arg(long)]
    steps: bool,
    /// The output format
    #[arg(long, value_enum, default_value_t = Format::Dot)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Dot,
    Mermaid,
}

/// A box in the drawing.
struct Shape {
    id: String,
    lines: Vec<String>,
}

impl Format {
    /// Each edge leads from a shape to one that it needs.
    fn draw(self, shapes: &[Shape], edges: &[(usize, usize)]) -> String {
        let mut lines = Vec::new();
        match self {
            Self::Dot => {
                let quoted = |text: &String| text.replace('\\', "\\\\").replace('"', "\\\"");
                lines.extend(strings!["digraph {", "  node [shape=box];"]);
                for shape in shapes {
                    let label = Vec::from_iter(shape.lines.iter().map(quoted)).join("\\n");
                    lines.push(format!("  \"{}\" [label=\"{label}\"];", shape.id));
                }
                lines.extend(
                    edges.iter().map(|(from, to)| format!("  \"{}\" -> \"{}\";", shapes[*from].id, shapes[*to].id)),
                );
                lines.push("}".to_owned());
            }
            Self::Mermaid => {
                let plain = |c: char| if "\"#&<>`\n".contains(c) { format!("#{};", c as u32) } else { c.to_string() };
                lines.push("flowchart TD".to_owned());
                for (at, shape) in shapes.iter().enumerate() {
                    let label: Vec<String> = shape.lines.iter().map(|line| line.chars().map(plain).collect()).collect();
                    lines.push(format!("  n{at}[\"{}\"]", label.join("<br>")));
                }
                lines.extend(edges.iter().map(|(from, to)| format!("  n{from} --> n{to}")));
            }
        }
        lines.join("\n")
    }
}

impl Graph {
    pub async fn run(self, context: &Context) -> Result<()> {
        if self.steps {
            return self.show_steps(context).await;
        }
        self.show_targets(context, &context.unsaved_setup().await?.1)
    }

    fn show_targets(&self, context: &Context, setup: &Setup) -> Result<()> {
        let Setup { config, resolution, graph, .. } = setup;
        let names: Vec<String> = self.targets.iter().map(|name| config.real_name(name)).collect();
        let targets = graph.closure(&graph.select(&names)?);
        let mut edges: Vec<(&str, &str)> = Vec::new();
        for target in &targets {
            let others = graph.needs(target).into_iter().chain(graph.tools(target)).map(|other| other.name.as_str());
            let needs = unique(target.deps.iter().map(|dep| dep.as_str()).chain(others));
            edges.extend(needs.into_iter().map(|need| (target.name.as_str(), need)));
        }
        let names = unique(targets.iter().map(|one| one.name.as_str()).chain(edges.iter().map(|(_, dep)| *dep)));
        let about = |name: &str| match (config.targets.get(name), resolution.libraries.get(name)) {
            (Some(target), _) => target.kind.name().to_owned(),
            (_, library) => library.map_or("stub".to_owned(), |library| library.version.to_string()),
        };
        if context.global.json {
            let nodes: serde_json::Map<_, _> =
                names.iter().map(|name| (name.to_string(), about(name).into())).collect();
            return ui::json(&json!({ "nodes": nodes, "edges": edges }));
        }
        let numbers: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
        let shapes = names.iter().map(|name| Shape { id: name.to_string(), lines: strings![name, about(name)] });
        let edges: Vec<_> = edges.iter().map(|(from, to)| (numbers[from], numbers[to])).collect();
        ui::out(self.format.draw(&shapes.collect::<Vec<_>>(), &edges));
        Ok(())
    }

    async fn show_steps(&self, context: &Context) -> Result<()> {
        Sharing::default().open(context, Some(&context.project()?.configure(&context.selection())?))?;
        let (lock, setup) = context.unsaved_setup().await?;
        let engine = Engine::new(context.fetcher()?.clone(), &setup.config.root, Options::default());
        let steps = step_graph(&engine, &Arc::new(lock), &Arc::new(setup), &self.targets).await?;
        let (mut shapes, mut edges, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (at, step) in steps.iter().enumerate() {
            let label = &step.label;
            let mut lines = strings![label.subject(), format!("{} {}", label.kind, label.arch).trim_end()];
            if step.is_cached {
                lines.push("cached".to_owned());
            }
            shapes.push(Shape { id: at.to_string(), lines });
            edges.extend(step.needs.iter().map(|need| (at, *need)));
            entries.push(json!({
                "target": label.target,
                "source": if label.source.is_empty() { "" } else { label.subject() },
                "kind": label.kind,
                "arch": label.arch,
                "cached": step.is_cached,
                "needs": step.needs,
            }));
        }
        if context.global.json {
            return ui::json(&json!({ "steps": entries }));
        }
        ui::out(self.format.draw(&shapes, &edges));
        Ok(())
    }
}
