//! Bad shapes, types and indices in users' graphs.

use fastrand::Rng;
use ggml_safe::graph::{Buffer, Builder, Network, Node, Packed, Pool, RopeStyle, Sliding};
use ggml_safe::{DType, Error, Result};

use crate::assert_fails;
use crate::support::{cpu, gpu};

fn buffer(network: &Network) -> Buffer {
    let tensors = [
        ("a", DType::F32, &[4, 3][..]),
        ("b", DType::F32, &[5, 3]),
        ("i", DType::I32, &[3]),
        ("q", DType::Q4_0, &[32]),
    ];
    network.buffer(&tensors).unwrap()
}

#[test]
fn shapes_types_and_lengths_that_do_not_agree_are_refused() {
    let network = Network::new(&gpu(), "faults");
    let buffer = buffer(&network);
    let [a, b] = ["a", "b"].map(|name| buffer.tensor::<f32>(name).unwrap());
    assert_fails!(network.graph(|graph| graph.read(&a)?.matmul(graph.read(&b)?)?.store(&a)), Error::InvalidArgument(_));
    assert_fails!(network.graph(|graph| graph.read(&a)?.add(graph.read(&b)?)?.store(&a)), Error::InvalidArgument(_));
    assert_fails!(network.graph(|graph| graph.read(&a)?.reshape(&[5, 3])?.store(&b)), Error::InvalidArgument(_));
    assert_fails!(network.graph(|graph| graph.read(&a)?.relu()?.store(&b)), Error::InvalidArgument(_));
    assert_fails!(a.write(&[0.0; 13]), Error::InvalidArgument(_));
    // Arithmetic exists only on `f32`, and these cannot pass for it.
    assert_fails!(buffer.tensor::<f32>("i"), Error::InvalidArgument(_));
    assert_fails!(buffer.tensor::<f32>("q"), Error::InvalidArgument(_));
    for shape in [&[][..], &[0], &[33], &[32, 1, 1, 1, 1], &[32, usize::MAX]] {
        assert_fails!(network.buffer(&[("x", DType::Q4_0, shape)]), Error::InvalidArgument(_));
    }
    let other = Network::new(&cpu(), "other");
    assert_fails!(other.graph(|graph| graph.read(&a)?.relu()?.store(&a)), Error::InvalidArgument(_));
}

#[test]
fn a_large_graph_runs_and_one_past_the_limit_is_an_error() {
    let network = Network::new(&gpu(), "faults");
    let a = buffer(&network).tensor::<f32>("a").unwrap();
    let chain =
        |length| network.graph(|graph| (0..length).try_fold(graph.read(&a)?, |node, _| node.scale(-1.0))?.store(&a));
    a.write(&[2.0; 12]).unwrap();
    chain(3001).unwrap().run().unwrap();
    assert_eq!(a.read(), [-2.0; 12]);
    assert_fails!(chain(100_000), Error::InvalidArgument(_));
}

#[test]
fn indices_are_checked_at_every_run() {
    let network = Network::new(&gpu(), "faults");
    let buffer = buffer(&network);
    let (a, indices) = (buffer.tensor::<f32>("a").unwrap(), buffer.tensor::<i32>("i").unwrap());
    let mut graph = network.graph(|graph| graph.read(&a)?.rows(&indices)?.store(&a)).unwrap();
    for bad in [3, -1, i32::MAX] {
        indices.write(&[0, bad, 1]).unwrap();
        assert_fails!(graph.run(), Error::InvalidArgument(_));
        let snapshot = buffer.snapshot();
        indices.write(&[2, 1, 0]).unwrap();
        graph.run().unwrap();
        buffer.restore(&snapshot).unwrap();
        assert_fails!(graph.run(), Error::InvalidArgument(_));
    }
}

fn random_step<'b, 'g>(
    random: &mut Rng,
    graph: &'b Builder<'g>,
    buffer: &Buffer,
    [node, other]: [Node<'b, 'g>; 2],
) -> Result<Node<'b, 'g>> {
    let mut numbers = Rng::with_seed(random.u64(..));
    let mut number = || [0, 1, 1, 1, 2, 2, 3, 4, 32, usize::MAX][numbers.usize(..10)];
    let real = [0.0, 1e-5, 10_000.0, -1.0, f32::NAN][random.usize(..5)];
    let sliding = Sliding { stride: number(), padding: number(), dilation: number() };
    let packed = graph.read(&buffer.tensor::<Packed>(["half", "quantised"][random.usize(..2)])?)?;
    match random.u8(..20) {
        0 => node.add(other),
        1 => node.div(other),
        2 => node.matmul(other),
        3 => packed.matmul(node),
        4 => node.reshape(&[number(), number(), number()]),
        5 => node.reshape(&[node.shape().iter().product()]),
        6 => node.permute([random.usize(..4), random.usize(..4), random.usize(..4), random.usize(..5)]),
        7 => node.slice(number(), number()..number()),
        8 => node.concat(other, number()),
        9 => node.conv2d(other, [sliding; 2]),
        10 => packed.conv1d(node, sliding),
        11 => node.pool2d([Pool::Max, Pool::Mean][random.usize(..2)], [number(), number()], [number(), number()]),
        12 => node.rope(&buffer.tensor("indices")?, real, [RopeStyle::Adjacent, RopeStyle::Halves][random.usize(..2)]),
        13 => node.rows(&buffer.tensor("indices")?),
        14 => packed.rows(&buffer.tensor("indices")?),
        15 => node.layer_norm(real)?.rms_norm(real),
        16 => node.softmax(),
        17 => node.scale(real)?.ln(),
        18 => node.sum_rows(),
        _ => node.transpose()?.gelu(),
    }
}

#[test]
fn random_graph_arguments_give_a_result_or_an_error() {
    let (network, mut accepted, mut refused) = (Network::new(&gpu(), "random"), 0, 0);
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut shape = |first: usize| [first, random.usize(1..4), random.usize(1..3), random.usize(1..3)];
        let [x, y, half, quantised] =
            [shape(32), shape([1, 2, 32][seed as usize % 3]), shape([2, 32][seed as usize % 2]), shape(32)];
        let tensors = [
            ("x", DType::F32, &x[..]),
            ("y", DType::F32, &y),
            ("half", DType::F16, &half),
            ("quantised", DType::Q4_0, &quantised),
            ("indices", DType::I32, &[x[2]]),
            ("out", DType::F32, &[1]),
        ];
        let buffer = network.buffer(&tensors).unwrap();
        let graph = network.graph(|graph| {
            let mut nodes = vec![graph.read(&buffer.tensor("x")?)?, graph.read(&buffer.tensor("y")?)?];
            for _ in 0..24 {
                let operands = [(); 2].map(|()| nodes[random.usize(..nodes.len())]);
                match random_step(&mut random, graph, &buffer, operands) {
                    Ok(node) => nodes.push(node),
                    Err(error) => refused += usize::from(matches!(error, Error::InvalidArgument(_))),
                }
            }
            accepted += nodes.len() - 2;
            let last = nodes[nodes.len() - 1];
            last.reshape(&[last.shape().iter().product()])?.sum_rows()?.store(&buffer.tensor("out")?)
        });
        graph.unwrap().run().unwrap();
    }
    assert!(accepted > 1000 && refused > 1000 && accepted + refused == 300 * 24, "{accepted} and {refused}");
}
