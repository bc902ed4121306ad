//! Two small networks that take turns in a budget with room for one.
//!
//! usage: network [DEVICE]

use ggml_safe::graph::{Graph, Network, Packed, Tensor};
use ggml_safe::{DType, Gpu, MIB, Resident, Result};

const WIDTH: usize = 2048;

struct Classifier {
    network: Network,
    input: Tensor<f32>,
    class: Tensor<i32>,
    graph: Graph,
}

impl Classifier {
    /// Its class is the position of the greatest input, moved on by `shift`.
    fn new(gpu: &Gpu, name: &str, shift: usize) -> Result<Self> {
        let network = Network::new(gpu, name);
        let weights: Tensor<Packed> = network.buffer(&[("weights", DType::F16, &[WIDTH, WIDTH])])?.tensor("weights")?;
        let is_linked = |index: usize| (index % WIDTH + shift) % WIDTH == index / WIDTH;
        weights.write(&(0..WIDTH * WIDTH).map(|index| f32::from(is_linked(index))).collect::<Vec<_>>())?;

        let data = network.buffer(&[("input", DType::F32, &[WIDTH]), ("class", DType::I32, &[1])])?;
        let (input, class) = (data.tensor("input")?, data.tensor("class")?);
        let graph = network.graph(|graph| {
            let features = graph.read(&input)?.layer_norm(1e-5)?.relu()?;
            graph.read(&weights)?.matmul(features)?.softmax()?.argmax()?.store(&class)
        })?;
        Ok(Self { network, input, class, graph })
    }

    fn classify(&mut self, input: &[f32]) -> Result<i32> {
        self.input.write(input)?;
        self.graph.run()?;
        Ok(self.class.read()[0])
    }
}

fn main() -> Result<()> {
    let device = std::env::args().nth(1).as_deref().unwrap_or("sim").parse()?;
    let gpu = Gpu::builder().device(device).on_switch(|switch| println!("switch to {}", switch.to)).build()?;
    let mut classifiers = [Classifier::new(&gpu, "first", 1)?, Classifier::new(&gpu, "second", 2)?];
    gpu.set_budget(gpu.status().reserved + classifiers[0].network.footprint().resident + 4 * MIB)?;

    for position in [10, 20] {
        let input: Vec<_> = (0..WIDTH).map(|index| f32::from(index == position)).collect();
        for classifier in &mut classifiers {
            println!("{position} -> {}", classifier.classify(&input)?);
        }
    }
    Ok(())
}
