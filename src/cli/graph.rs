use clap::{Args, ValueEnum};

use super::Context;
use crate::base::{Result, ui, unique};
use crate::plan;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild graph | dot -Tsvg > graph.svg\n  cudabuild graph demo --format mermaid")]
pub struct Graph {
    /// The targets to start from [default: all]
    targets: Vec<String>,
    #[arg(long, value_enum, default_value_t = Format::Dot)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Dot,
    Mermaid,
}

impl Graph {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (_, setup) = context.unsaved_setup().await?;
        let (config, locked) = (&setup.config, &setup.resolution);
        let graph = plan::Graph::new(config)?;
        let targets = graph.closure(&graph.select(&self.targets)?);
        let edges: Vec<(&str, &str)> = unique(targets.iter().flat_map(|one| {
            let needs = one.deps.iter().map(|dep| dep.as_str()).chain(plan::commands_read(config, one));
            needs.map(|need| (one.name.as_str(), need))
        }));
        let names = unique(targets.iter().map(|one| one.name.as_str()).chain(edges.iter().map(|(_, dep)| *dep)));
        // Names hold no quotes, so they need no escaping in either format.
        let about = |name: &str| match (config.targets.get(name), locked.libraries.get(name)) {
            (Some(target), _) => target.kind.name().to_owned(),
            (_, library) => library.map_or("stub".to_owned(), |library| library.version.to_string()),
        };
        if context.global.json {
            let nodes: serde_json::Map<_, _> =
                names.iter().map(|name| (name.to_string(), about(name).into())).collect();
            return ui::json(&serde_json::json!({ "nodes": nodes, "edges": edges }));
        }
        let id = |name: &str| names.iter().position(|known| *known == name).unwrap_or(0);
        let node = |name: &&str| match self.format {
            Format::Dot => format!("  \"{name}\" [label=\"{name}\\n{}\"];\n", about(name)),
            Format::Mermaid => format!("  n{}[\"{name}<br>{}\"]\n", id(name), about(name)),
        };
        let edge = |(from, to): &(&str, &str)| match self.format {
            Format::Dot => format!("  \"{from}\" -> \"{to}\";\n"),
            Format::Mermaid => format!("  n{} --> n{}\n", id(from), id(to)),
        };
        let body: String = names.iter().map(node).chain(edges.iter().map(edge)).collect();
        ui::out(match self.format {
            Format::Dot => format!("digraph {{\n  node [shape=box];\n{body}}}"),
            Format::Mermaid => format!("flowchart TD\n{}", body.trim_end()),
        });
        Ok(())
    }
}
