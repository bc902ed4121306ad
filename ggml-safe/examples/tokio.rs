//! Two questions at once from async code. Each reply streams through a channel, and dropping the receiver cancels it.
//!
//! usage: tokio DEVICE MODEL.gguf

use std::ops::ControlFlow;

use ggml_safe::catalog::{Catalog, Model, Offer};
use ggml_safe::{Gpu, Message, ReplyOptions, Role};
use tokio::sync::mpsc;

/// The library blocks, so each reply gets one of tokio's threads for blocking work. The replies are batched.
fn ask(model: Model, question: &str) -> mpsc::Receiver<ggml_safe::Result<String>> {
    let (messages, (sender, receiver)) = ([Message::new(Role::User, question)], mpsc::channel(16));
    let options = ReplyOptions { max_tokens: Some(64), ..ReplyOptions::default() };
    tokio::task::spawn_blocking(move || {
        let progress = |_| if sender.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let result = model.respond(&messages, &options, progress, |mut reply| {
            reply.try_for_each(|piece| sender.blocking_send(piece).or(Err(ggml_safe::Error::Cancelled)))
        });
        result.or_else(|error| sender.blocking_send(Err(error))).ok();
    });
    receiver
}

async fn print(model: Model, question: &str) -> ggml_safe::Result<()> {
    let (mut pieces, mut text) = (ask(model, question), String::new());
    while let Some(piece) = pieces.recv().await {
        text += &piece?;
    }
    println!("> {question}\n{text}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, device, path] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: tokio DEVICE MODEL.gguf".into());
    };
    let catalog = Catalog::new(&Gpu::builder().device(device.parse()?).build()?, [Offer::new("model", path)?])?;
    let model = catalog.get("model").ok_or("it was offered")?;
    tokio::try_join!(print(model.clone(), "Name a river."), print(model, "Name a mountain."))?;
    Ok(())
}
