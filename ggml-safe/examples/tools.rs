//! Has a model call a tool, and tells it the result.
//!
//! usage: tools DEVICE LLM [TEMPLATE]
//! A template is needed only if the model's own has no tools.

use ggml_safe::serde_json::{self, Value, json};
use ggml_safe::{ChatOptions, Event, Gpu, Llama, LlamaOptions, Message, Reasoning, Tool, ToolChoice};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [device, llm, template @ ..] = &arguments[..] else {
        return Err("usage: tools DEVICE LLM [TEMPLATE]".into());
    };
    let gpu = Gpu::builder().device(device.parse()?).build()?;
    let template = template.first().map(std::fs::read_to_string).transpose()?;
    let options = ChatOptions { template, max_tokens: Some(400), ..ChatOptions::default() };
    let mut chat = Llama::load(&gpu, llm, LlamaOptions::default())?.chat(options)?;

    let parameters = json!({
        "type": "object",
        "properties": {"room": {"enum": ["kitchen", "hall"]}, "percent": {"type": "integer", "minimum": 0, "maximum": 100}},
        "required": ["room", "percent"],
    });
    let options = chat.options_mut();
    options.tools = vec![Tool::new("set_light", "Sets the brightness of a room's light.", parameters)];
    (options.tool_choice, options.reasoning) = (ToolChoice::Named("set_light".to_owned()), Reasoning::Off);

    let mut results = Vec::new();
    for call in chat.reply("Dim the kitchen to 30 percent.")?.finish()?.calls {
        let arguments: Value = serde_json::from_str(&call.arguments)?;
        println!("[{} {arguments}]", call.name);
        results.push(Message::tool_result(call.id, format!("The light is at {} percent.", arguments["percent"])));
    }

    chat.options_mut().tool_choice = ToolChoice::None;
    for event in chat.send(results)?.events() {
        match event? {
            Event::Text(text) => print!("{text}"),
            Event::Reasoning(text) => eprint!("{text}"),
            _ => {}
        }
    }
    println!();
    Ok(())
}
