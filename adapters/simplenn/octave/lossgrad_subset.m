function [net, loss] = lossgrad_subset(prob, model, net, batch, task)
% Stands in for simpleNN's function of this name: records θ, and returns the next scripted gradient.
global script seen
theta = [];
for m = 1 : model.L
	theta = [theta; model.weight{m}(:); model.bias{m}(:)];
end
seen{end + 1} = theta;
g = (script.gradients(:, numel(seen)) + script.curvature .* theta) * numel(batch);
for m = 1 : model.L
	count = numel(model.weight{m});
	net.dlossdW{m} = reshape(g(1 : count), size(model.weight{m}));
	net.dlossdb{m} = g(count + 1);
	g = g(count + 2 : end);
end
loss = 0;
end
