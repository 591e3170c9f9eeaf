import torch
from apex import amp


def do_train(model, tr_dataloader, res, device):
    model, optimizer = amp.initialize(model, torch.optim.Adam(model.parameters(), 0.02), opt_level="O0")
    att = torch.cat([res["att_seen"], res["att_unseen"]]).to(device)
    for x, y in list(tr_dataloader) * 10:
        loss = model(x=x.to(device), label=y.to(device), seen_att=res["att_seen"], att_all=att)["Cls_loss"]
        optimizer.zero_grad()
        with amp.scale_loss(loss, optimizer) as scaled:
            scaled.backward()
        optimizer.step()
