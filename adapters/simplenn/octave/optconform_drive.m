function optconform_drive(name, precision)
% Runs the named optimizer on the scenario in ./in.bin, and writes θ before and after each step to ./out.bin.
global script seen
file = fopen('in.bin');
head = num2cell(fread(file, 7, 'double'));
[param.lr, param.decay, param.momentum, param.C, steps, count, layers] = head{:};
sizes = fread(file, layers, 'double');
theta = cast(fread(file, count, 'double'), precision);
script.curvature = cast(fread(file, count, 'double'), precision);
script.gradients = cast(fread(file, [count, steps], 'double'), precision);
fclose(file);

% A layer is one row: all but the last of a tensor's elements are its weights, and the last is its bias.
model.L = layers;
for m = 1 : layers
	model.weight{m} = reshape(theta(1 : sizes(m) - 1), 1, []);
	model.bias{m} = theta(sizes(m));
	theta = theta(sizes(m) + 1 : end);
end
% Two updates an epoch where the count allows, so that both of its loops go round.
each = 2 - mod(steps, 2);
param.bsize = 2;
param.epoch_max = steps / each;
prob.l = each * param.bsize;
seen = {};
model = feval(name, prob, struct(), param, model, struct());

script.gradients(:, end + 1) = 0;
lossgrad_subset(prob, model, struct(), 1, 'fungrad');
file = fopen('out.bin', 'w');
fwrite(file, double([seen{:}]), 'double');
fclose(file);
end
