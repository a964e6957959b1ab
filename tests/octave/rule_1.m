function model = sgd(prob, prob_v, param, model, net)
% Has the interface of simpleNN's optimizer, with the rate inside the velocity.
parts = {'weight', 'dlossdW'; 'bias', 'dlossdb'};
velocity = num2cell(zeros(2, model.L));
for t = 0 : param.epoch_max * ceil(prob.l / param.bsize) - 1
	rate = param.lr / (1 + param.decay * t);
	net = lossgrad_subset(prob, model, net, 1 : param.bsize, 'fungrad');
	for m = 1 : model.L
		for p = 1 : 2
			theta = model.(parts{p, 1}){m};
			g = net.(parts{p, 2}){m} / param.bsize + theta / param.C;
			velocity{p, m} = param.momentum * velocity{p, m} - rate * g;
			model.(parts{p, 1}){m} = theta + velocity{p, m};
		end
	end
end
end
